"""Makes the pretrained models of the benchmark. Usage: python pretrained.py FOLDER [NAME...]

Each model gets a folder of its own, laid out as transformers.js expects, and one that is there already is skipped.
It needs the packages torch, timm, transformers, onnx, onnx-ir, onnxruntime and optimum-onnx, and Hugging Face's hub.
"""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path


def minilm(folder: Path) -> None:
    from huggingface_hub import hf_hub_download
    from onnxruntime.quantization import QuantType, quantize_dynamic
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    for name in ["config.json", "tokenizer.json", "tokenizer_config.json", "onnx/model.onnx"]:
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), folder / name)
    plain = str(folder / "onnx/model.onnx")
    quantize_dynamic(plain, folder / "onnx/model_quantized.onnx", weight_type=QuantType.QInt8)
    quantizer = MatMulNBitsQuantizer(plain, block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(folder / "onnx/model_q4.onnx"))


def small_encoder(folder: Path) -> None:
    import torch
    from transformers import BertConfig, BertModel

    torch.manual_seed(1)
    config = BertConfig(2048, hidden_size=128, num_hidden_layers=2, num_attention_heads=4, intermediate_size=512)
    inputs = {name: torch.ones(2, 9, dtype=torch.int64) for name in ["input_ids", "attention_mask", "token_type_ids"]}
    torch.onnx.export(
        BertModel(config, add_pooling_layer=False).eval(),
        (),
        str(folder / "onnx/model.onnx"),
        kwargs=inputs,
        input_names=list(inputs),
        output_names=["last_hidden_state"],
        dynamic_axes={name: {0: "batch", 1: "length"} for name in [*inputs, "last_hidden_state"]},
        opset_version=17,
        dynamo=False,
    )


def with_past(repository: str, task: str, folder: Path) -> None:
    from optimum.exporters.onnx import main_export

    main_export(repository, folder, task=f"{task}-with-past", do_validation=False)
    for file in folder.glob("*.onnx*"):
        # The merged decoder holds both of these.
        if file.stem in ["decoder_model", "decoder_with_past_model"]:
            file.unlink()
        else:
            file.rename(folder / "onnx" / file.name)


def resnet18(folder: Path) -> None:
    import timm
    import torch
    from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

    class Images(CalibrationDataReader):
        def __init__(self) -> None:
            self.batches = ({"pixels": torch.randn(1, 3, 224, 224).numpy()} for _ in range(4))

        def get_next(self) -> dict | None:
            return next(self.batches, None)

    torch.manual_seed(1)
    plain = str(folder / "onnx/model.onnx")
    torch.onnx.export(
        timm.create_model("resnet18.a1_in1k", pretrained=True).eval(),
        (torch.randn(1, 3, 224, 224),),
        plain,
        input_names=["pixels"],
        output_names=["logits"],
        dynamic_axes={"pixels": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    # Unsigned activations by signed weights are what onnxruntime runs fastest on x64.
    types = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QInt8}
    for name, form in [("qdq", QuantFormat.QDQ), ("qoperator", QuantFormat.QOperator)]:
        quantize_static(plain, folder / f"onnx/model_{name}.onnx", Images(), form, per_channel=True, **types)


MAKERS: dict[str, Callable[[Path], None]] = {
    "minilm": minilm,
    "small-encoder": small_encoder,
    "smollm2": partial(with_past, "HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation"),
    "resnet18": resnet18,
    "flan-t5-small": partial(with_past, "google/flan-t5-small", "text2text-generation"),
    "whisper-tiny": partial(with_past, "openai/whisper-tiny", "automatic-speech-recognition"),
}


def main(root: Path, names: list[str]) -> None:
    for name in names:
        if name not in MAKERS:
            sys.exit(f"There is no model {name}; there are {', '.join(MAKERS)}")
        if (root / name).exists():
            continue
        # A run that is interrupted must not leave what looks like a finished model.
        unfinished = root / f"{name}.unfinished"
        shutil.rmtree(unfinished, ignore_errors=True)
        (unfinished / "onnx").mkdir(parents=True)
        MAKERS[name](unfinished)
        unfinished.rename(root / name)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    # torchvision tries to import a package named pytorch, and would find the peer beside this file.
    sys.path = [path for path in sys.path if Path(path).resolve() != Path(__file__).resolve().parent]
    main(Path(sys.argv[1]), sys.argv[2:] or list(MAKERS))
