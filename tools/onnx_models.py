"""python tools/onnx_models.py FOLDER [NAME]...

Exports whole models and records what onnxruntime gives for them, for tools/onnx_models.ts to compare with.
A name is a timm model, "bert", "gpt2", "whisper", "t5" or the path of an ONNX file. The weights are random, with
batch-norm statistics taken from random images. Add "@dynamo" to use PyTorch's newer exporter,
"@static" to fix the input's shape, or "@f16".
It needs torch, timm, transformers, onnx, onnxruntime and safetensors.
"""

import pathlib
import sys

import numpy as np
import onnxruntime
import torch
from safetensors.numpy import save_file

DEFAULT_NAMES = ["resnet18", "resnet50", "botnet26t_256", "bat_resnext26ts@static", "bert"]


class FirstOutput(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs)), return_dict=False)[0]


def tokens(batch, steps):
    mask = torch.ones(batch, steps, dtype=torch.int64)
    mask[1:, steps // 2 :] = 0
    return {"input_ids": torch.randint(1000, (batch, steps)), "attention_mask": mask}


def image_model(name):
    import timm

    model = timm.create_model(name, exportable=True)
    shape = model.pretrained_cfg["input_size"]
    # timm starts the last scale of each block at 0, which would leave most of the graph untested.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.uniform_(module.weight, 0.2, 0.6)
            torch.nn.init.normal_(module.bias, std=0.2)
    with torch.no_grad():
        model.train()(torch.randn(4, *shape))
    return model, [{"pixels": torch.randn(batch, *shape)} for batch in (2, 1)]


def transformer(name):
    import transformers as t

    samples = [tokens(2, 24), tokens(1, 128)]
    if name == "bert":
        model = t.BertModel(t.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536))
    elif name == "gpt2":
        model = t.GPT2LMHeadModel(t.GPT2Config(n_layer=2, n_embd=192, use_cache=False))
    elif name == "t5":
        model = t.T5EncoderModel(t.T5Config(num_layers=2))
    else:
        model = t.WhisperModel(t.WhisperConfig(encoder_layers=2)).encoder
        samples = [{"input_features": torch.randn(batch, 80, 3000)} for batch in (2, 1)]
    return FirstOutput(model, list(samples[0])), samples


def export(name, variants, path):
    model, samples = transformer(name) if name in ("bert", "gpt2", "whisper", "t5") else image_model(name)
    names, dynamo = list(samples[0]), "dynamo" in variants
    if "f16" in variants:
        model, samples = (
            model.half(),
            [{k: x.half() if x.is_floating_point() else x for k, x in s.items()} for s in samples],
        )
    axes = {k: {0: "batch", 1: "steps"} if x.dim() == 2 else {0: "batch"} for k, x in samples[0].items()}
    if "static" in variants:
        samples, axes = [samples[1], {k: x.roll(1, -1) for k, x in samples[1].items()}], None
    torch.onnx.export(
        model.eval(),
        tuple(samples[0].values()),
        path,
        input_names=names,
        output_names=["output"],
        dynamic_axes=axes,
        dynamo=dynamo,
        opset_version=21 if dynamo else 17,
        verbose=False,
    )
    return samples


def main(folder, *names):
    pathlib.Path(folder).mkdir(parents=True, exist_ok=True)
    for given in names or DEFAULT_NAMES:
        torch.manual_seed(0)
        if given.endswith(".onnx"):
            path = pathlib.Path(folder, pathlib.Path(given).name)
            path.write_bytes(pathlib.Path(given).read_bytes())
            samples = [tokens(2, 24), tokens(1, 128)]
        else:
            name, *variants = given.split("@")
            path = pathlib.Path(folder, f"{given}.onnx")
            samples = export(name, variants, str(path))
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        recorded = {}
        for i, sample in enumerate(samples):
            unused = np.zeros_like(next(iter(sample.values())).numpy())
            inputs = {x.name: sample[x.name].numpy() if x.name in sample else unused for x in session.get_inputs()}
            outputs = zip((y.name for y in session.get_outputs()), session.run(None, inputs))
            recorded |= {f"{i}/{key}": value for key, value in [*inputs.items(), *outputs]}
        save_file(recorded, path.with_suffix(".safetensors"))


main(*sys.argv[1:])
