"""python tools/onnx_optimized_models.py FOLDER [NAME]...

Exports tiny random models with optimum, passes each through onnxruntime's optimisers and its quantisers, and
records what onnxruntime gives for the results, for tools/onnx_models.ts to compare with. A name is a key of MODELS,
or the path of an encoder's ONNX file.
It needs torch, transformers, optimum-onnx, onnxruntime and safetensors.
"""

import logging
import pathlib
import sys
import tempfile
from functools import partial

import numpy as np
import onnx
import onnxruntime
import torch
import transformers as t
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_dynamic, quantize_static
from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model
from safetensors.numpy import save_file

random = np.random.default_rng(0)
HEADS, WIDTH = 4, 64
GPU_ONLY = {"RelativePositionBias"}
# ONNX cannot infer the types that fused operators give.
FLOATS = {"DefaultTensorType": onnx.TensorProto.FLOAT}
SIZES = dict(hidden_size=WIDTH, num_hidden_layers=2, num_attention_heads=HEADS, intermediate_size=96, vocab_size=128)
IDS = dict(pad_token_id=0, bos_token_id=1, eos_token_id=2, decoder_start_token_id=1, vocab_size=128)
LLAMA = t.LlamaConfig(**SIZES, num_key_value_heads=2, max_position_embeddings=64, initializer_range=0.1)
WHISPER = {
    f"{part}_{name}": size
    for part in ("encoder", "decoder")
    for name, size in dict(layers=2, attention_heads=HEADS, ffn_dim=96).items()
}
# The class, its configuration, optimum's task, and the transformer optimiser's name for it.
MODELS = {
    "bert": (t.BertModel, t.BertConfig(**SIZES, initializer_range=0.1), "feature-extraction", "bert"),
    "gpt2": (t.GPT2LMHeadModel, t.GPT2Config(n_layer=2, n_embd=WIDTH, n_head=HEADS, **IDS), "text-generation", "gpt2"),
    "llama": (t.LlamaForCausalLM, LLAMA, "text-generation", "gpt2"),
    "t5": (
        t.T5ForConditionalGeneration,
        t.T5Config(d_model=WIDTH, d_kv=16, d_ff=96, num_layers=2, num_heads=HEADS, **IDS),
        "text2text-generation",
        "t5",
    ),
    "whisper": (
        t.WhisperForConditionalGeneration,
        t.WhisperConfig(d_model=WIDTH, begin_suppress_tokens=None, attn_implementation="eager", **WHISPER, **IDS),
        "automatic-speech-recognition",
        "bart",
    ),
    "vit": (t.ViTModel, t.ViTConfig(**SIZES, image_size=32, patch_size=8), "feature-extraction", "vit"),
    "resnet": (t.ResNetModel, t.ResNetConfig(3, 8, [16, 32], [2, 2], "basic"), "feature-extraction", None),
}


def sample(session, batch, steps, past):
    """Later rows of an encoder's mask end in padding."""
    names = [x.name for x in session.get_inputs()]
    past *= any("past" in name for name in names)
    steps = 1 if past and any(".decoder." in name for name in names) else steps
    inputs = {}
    for x in session.get_inputs():
        lengths = {"attention_mask": past + steps, "input_ids": steps, "position_ids": steps, "token_type_ids": steps}
        length = lengths.get(x.name, 7 if "encoder" in x.name else past)
        shape = [batch] + [size if isinstance(size, int) else length for size in x.shape[1:]]
        shape[1:] = {"pixel_values": [3, 32, 32], "input_features": [80, 3000]}.get(x.name, shape[1:])
        shape[3:] = [size if size != length or "past" not in x.name else WIDTH // HEADS for size in shape[3:]]
        if "float" in x.type:
            inputs[x.name] = random.normal(size=shape).astype(np.float16 if "16" in x.type else np.float32)
            continue
        values = random.integers(0, 2 if x.name == "token_type_ids" else 128, shape)
        if x.name == "position_ids":
            values[:] = past + np.arange(steps)
        if "mask" in x.name:
            values[:] = 1
            values[1:, -2:] = past > 0
        inputs[x.name] = values.astype(np.int32 if "32" in x.type else np.int64)
    return inputs


def session_for(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 3
    return onnxruntime.InferenceSession(path, options)


def record(path, source):
    """Where an operator runs only on a GPU, the model that was optimised gives the answers."""
    nodes = onnx.load(path).graph.node
    session, recorded = session_for(source if any(node.op_type in GPU_ONLY for node in nodes) else path), {}
    needs_past = "with_past" in path.name
    for i, inputs in enumerate([sample(session, 2, 9, 3 * needs_past), sample(session, 1, 3, 5)]):
        outputs = zip((y.name for y in session.get_outputs()), session.run(None, inputs))
        recorded |= {f"{i}/{key}": value for key, value in [*inputs.items(), *outputs]}
    save_file(recorded, path.with_suffix(".safetensors"))
    print(path.name, *sorted({node.op_type for node in nodes if node.domain or "Simplified" in node.op_type}))


def extended(source, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    onnxruntime.InferenceSession(source, options)


def fused(source, path, kind, multi_head=False):
    options = FusionOptions(kind)
    options.use_multi_head_attention = multi_head
    optimize_model(str(source), kind, optimization_options=options, opt_level=0).save_model_to_file(str(path))


def in_blocks(source, path, types=("MatMul", "Gather"), **given):
    config = DefaultWeightOnlyQuantConfig(op_types_to_quantize=types, **given)
    quantizer = MatMulNBitsQuantizer(onnx.load(source), algo_config=config)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


class Samples(CalibrationDataReader):
    def __init__(self, source):
        session = session_for(source)
        self.samples = (sample(session, 2, 9, 3) for _ in range(3))

    def get_next(self):
        return next(self.samples, None)


def dynamic(source, path, **given):
    quantize_dynamic(source, path, extra_options=FLOATS, **given)


def static(source, path, **given):
    quantize_static(source, path, Samples(source), extra_options=FLOATS, **given)


def vary(source, stem, kind):
    """A variant's name lists the tools that made it, in order."""
    tools = {
        "extended": extended,
        "fused": partial(fused, kind=kind),
        "multihead": partial(fused, kind=kind, multi_head=True),
        "q4": partial(in_blocks, block_size=32, is_symmetric=True),
        "q4zeros": partial(in_blocks, block_size=128, is_symmetric=False),
        "q4qdq": partial(in_blocks, types=("MatMul",), block_size=16, quant_format=QuantFormat.QDQ),
        "q8": partial(in_blocks, types=("MatMul",), bits=8, block_size=32),
        "dynamic": partial(dynamic, per_channel=True, reduce_range=True),
        "dynamicu8": partial(dynamic, weight_type=QuantType.QUInt8),
        "qdq": partial(static, per_channel=True),
        "qoperator": partial(static, quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8),
    }
    variants = ["extended", "dynamicu8", "qdq", "qdq+extended", "qoperator"]
    if kind:
        variants += ["q4", "q4zeros", "q8", "q4qdq", "q4qdq+extended", "dynamicu8+extended", "fused", "multihead"]
    if kind and kind != "t5":
        variants += ["fused+q4", "fused+dynamic", "fused+dynamicu8", "fused+qdq"]
    for name in variants:
        earlier, _, tool = name.rpartition("+")
        path = pathlib.Path(f"{stem}@{name}.onnx")
        try:
            tools[tool](f"{stem}@{earlier}.onnx" if earlier else str(source), path)
            record(path, source)
        except Exception as error:
            print(f"onnxruntime cannot make or run {path.name}: {str(error)[:200]}")
            path.unlink(missing_ok=True)


def random_model(name):
    kind, config, *_ = MODELS[name]
    torch.manual_seed(0)
    model = kind(config).eval()
    # Gains of 1 and biases of 0 would hide a mistake in either.
    for weight in model.parameters():
        if weight.dim() == 1:
            weight.data += 0.1 * torch.randn_like(weight)
    return model


def export(name, folder, scratch):
    from optimum.exporters.onnx import onnx_export_from_model

    *_, task, kind = MODELS[name]
    task += "" if task == "feature-extraction" else "-with-past"
    onnx_export_from_model(random_model(name), scratch, task=task, do_validation=False, no_post_process=True)
    for source in sorted(scratch.glob("*.onnx")):
        vary(source, folder / f"{name}_{source.stem}", kind)


def main(folder, *names):
    logging.disable(logging.WARNING)
    folder = pathlib.Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            if name.endswith(".onnx"):
                vary(name, folder / pathlib.Path(name).stem, "bert")
            else:
                export(name, folder, pathlib.Path(scratch))


main(*sys.argv[1:])
