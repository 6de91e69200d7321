"""Records tiny random language models of every family in tests/fixtures/llm/families.{jsonl,safetensors}.

    python tools/llm_fixtures.py LLAMA_CPP [KEEP]

LLAMA_CPP is llama.cpp's source. The folders and the GGUF files that its converter makes of them are left in KEEP.

No weight is stored: `seeded` here and `seededWeight` in tests/support/tiny_llm.ts derive the same ones from a name.
Each line has a model's config.json, its weights' shapes, and its GGUF's metadata and tensors, the last as the rows of
the folder's weights that they turned out to hold. The safetensors file has transformers' logits.
"""

import json
import math
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file, save, save_file
from transformers import AutoConfig, AutoModelForCausalLM

sys.path[:0] = [sys.argv[1], f"{sys.argv[1]}/gguf-py"]
import gguf
from conversion import get_model_class

FIXTURES = Path(__file__).parent.parent / "tests/fixtures/llm"
IDS = [(7 * i * i + 3 * i + 1) % 24 for i in range(20)]
SIZES = dict(
    vocab_size=24, hidden_size=32, intermediate_size=48, num_hidden_layers=2, num_attention_heads=4,
    num_key_value_heads=2, max_position_embeddings=64, pad_token_id=None, bos_token_id=None, eos_token_id=None,
)


@dataclass
class Case:
    config: dict[str, Any]
    # None where GGUF has no place for something in the config.
    converter_options: dict[str, Any] | None = field(default_factory=dict)
    # Whether config.json is as transformers 5 saves it, rather than as it is given here, in the manner of 4.
    resaved: bool = False
    # Whether weights have the names that transformers 5 uses in memory, rather than those of published files.
    new_names: bool = False


def model(model_type: str, **settings: Any) -> dict[str, Any]:
    return dict(SIZES, model_type=model_type, **settings)


LLAMA3 = dict(rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0,
              original_max_position_embeddings=32)
YARN = dict(type="yarn", factor=4.0, original_max_position_embeddings=16)
EXPERTS = dict(head_dim=16, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16)
GEMMA = dict(head_dim=16, query_pre_attn_scalar=16, sliding_window=4, num_hidden_layers=7,
             rope_scaling=dict(rope_type="linear", factor=8.0))


def longrope(kind: str, pairs: int, after: int) -> dict[str, Any]:
    short, long = ([1 + step * i for i in range(pairs)] for step in (0.25, 2.5))
    scaling = dict(type=kind, short_factor=short, long_factor=long)
    return dict(original_max_position_embeddings=after, rope_scaling=scaling)


CASES = {
    "Llama 2": Case(model("llama", num_key_value_heads=None, rope_scaling=None)),
    "Llama 3 with scaled RoPE and tied weights": Case(
        model("llama", head_dim=16, rope_theta=500.0, rope_scaling=LLAMA3, tie_word_embeddings=True)),
    "Llama with biases and linear scaling": Case(
        model("llama", attention_bias=True, mlp_bias=True, rope_scaling=dict(type="linear", factor=2.0)), resaved=True),
    "Llama with YaRN of its own settings": Case(model("llama", head_dim=16, rope_theta=100.0, rope_scaling=dict(
        YARN, original_max_position_embeddings=32, beta_fast=3.0, beta_slow=0.5, attention_factor=1.25, truncate=False,
    )), resaved=True),
    "Llama with YaRN's mscale and GELU": Case(
        model("llama", hidden_act="gelu", rope_scaling=dict(YARN, mscale=1.0, mscale_all_dim=0.5)), None),
    "Mistral": Case(model("mistral", head_dim=16, sliding_window=None, rope_theta=1e6)),
    "Mistral with a window": Case(model("mistral", sliding_window=4), None, resaved=True),
    "Mistral with a window in some layers": Case(model(
        "mistral", head_dim=8, sliding_window=4, layer_types=["full_attention", "sliding_attention"],
    ), None, resaved=True),
    "Qwen2 with YaRN and a window that is off": Case(
        model("qwen2", rope_scaling=YARN, sliding_window=4, max_window_layers=0, tie_word_embeddings=True)),
    "Qwen2 with a window in its later layers": Case(
        model("qwen2", use_sliding_window=True, sliding_window=5, max_window_layers=1), None),
    "Qwen2 with q, k and v fused by the converter": Case(model("qwen2"), dict(fuse_qkv=True), resaved=True),
    "Qwen3": Case(model("qwen3", rope_theta=1e6)),
    "Qwen3 MoE": Case(model("qwen3_moe", **EXPERTS, norm_topk_prob=True)),
    "Qwen3 MoE with a dense layer": Case(model("qwen3_moe", **EXPERTS, norm_topk_prob=True, mlp_only_layers=[1]), None),
    "Qwen3 MoE with stacked experts": Case(
        model("qwen3_moe", **EXPERTS, norm_topk_prob=True), resaved=True, new_names=True),
    "Qwen3 MoE with raw shares, a window and experts in every other layer": Case(
        model("qwen3_moe", **EXPERTS, decoder_sparse_step=2, use_sliding_window=True, sliding_window=6), None),
    "Gemma 3": Case(model("gemma3_text", **GEMMA, rope_local_base_freq=100.0, final_logit_softcapping=5.0)),
    "Gemma 3 with its own pattern and scale": Case(model("gemma3_text", **dict(
        GEMMA, num_hidden_layers=3, sliding_window_pattern=2, query_pre_attn_scalar=24, rope_theta=5e4,
        rope_local_base_freq=50.0,
    )), None, resaved=True),
    "Gemma 3 in a multimodal folder": Case(dict(
        model_type="gemma3", mm_tokens_per_image=1,
        text_config=model("gemma3_text", **dict(GEMMA, num_hidden_layers=2)),
        vision_config=dict(hidden_size=4, intermediate_size=4, num_hidden_layers=1, num_attention_heads=1, image_size=2,
                           patch_size=2, vision_use_head=False),
    )),
    "Phi-3 with a window": Case(model("phi3", sliding_window=7)),
    "Phi-3 within LongRoPE's short range": Case(model("phi3", **longrope("su", 4, 20))),
    "Phi-3 past LongRoPE's short range, turning part of each head": Case(model(
        "phi3", **longrope("longrope", 3, 19), partial_rotary_factor=0.75, tie_word_embeddings=True,
    ), resaved=True),
}


def seeded(name: str, shape: list[int]) -> np.ndarray:
    state = 7
    for letter in name:
        state = (state * 31 + ord(letter)) % 2**32
    spread = 2 ** -math.floor(math.log2(shape[-1]) / 2 - 1) if len(shape) > 1 else 0.5
    values = []
    for _ in range(math.prod(shape)):
        state = (state * 1664525 + 1013904223) % 2**32
        values.append(name.endswith("norm.weight") + spread * ((state >> 25) - 64) / 64)
    return np.array(values, np.float32).reshape(shape)


def write_folder(case: Case, folder: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    config_file, weights_file = folder / "config.json", folder / "model.safetensors"
    folder.mkdir(parents=True, exist_ok=True)
    config_file.write_text(json.dumps(case.config))
    blank = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    blank.save_pretrained(folder, save_original_format=not case.new_names)
    saved = json.loads(config_file.read_text())
    config = saved if case.resaved else dict(case.config, architectures=saved["architectures"])
    config_file.write_text(json.dumps(config))
    weights = {name: seeded(name, list(x.shape)) for name, x in sorted(load_file(weights_file).items())}
    save_file(weights, weights_file, {"format": "pt"})
    return config, weights


def convert(folder: Path, architecture: str, options: dict[str, Any]) -> Path:
    path = folder.with_name(f"{folder.name}.gguf")
    converter = get_model_class(architecture)(folder, gguf.LlamaFileType.ALL_F32, path, eager=True, **options)
    converter.set_vocab = converter._set_vocab_none
    # For Gemma it counts the tokens there, to trim the embeddings.
    vocabulary = folder / "tokenizer.json"
    vocabulary.write_text(json.dumps(dict(model=dict(vocab=[0] * SIZES["vocab_size"]), added_tokens=[])))
    converter.write()
    vocabulary.unlink()
    return path


def recipe(tensor: np.ndarray, weights: dict[str, np.ndarray]) -> dict[str, Any]:
    """The tensor as rows of the named weights, laid end to end, or failing that as its values."""
    for offset in (0, 1):
        places = {
            row.tobytes(): (name, i)
            for name, x in weights.items() for i, row in enumerate(x.reshape(-1, x.shape[-1]) + np.float32(offset))
        }
        found = [places.get(row.tobytes()) for row in tensor.reshape(-1, tensor.shape[-1])]
        if all(found):
            sources = list(dict.fromkeys(name for name, _ in found))
            rows = [(name, i) for name in sources for i in range(math.prod(weights[name].shape[:-1]))]
            order = {} if found == rows else dict(order=[rows.index(each) for each in found])
            return dict(sources=sources, **order, **(dict(offset=offset) if offset else {}))
    return dict(values=tensor.flatten().tolist())


def describe(path: Path, weights: dict[str, np.ndarray]) -> dict[str, Any]:
    reader = gguf.GGUFReader(path)
    metadata = {key: each.contents() for key, each in reader.fields.items() if not key.startswith("GGUF.")}
    tensors = {each.name: dict(shape=each.data.shape, **recipe(each.data, weights)) for each in reader.tensors}
    return dict(metadata=metadata, tensors=tensors)


def main(workspace: Path) -> None:
    lines, logits = [], {"ids": np.array(IDS, np.int32)}
    for number, (name, case) in enumerate(CASES.items()):
        folder = workspace / f"model{number}"
        config, weights = write_folder(case, folder)
        loaded, report = AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True)
        assert not any(report.values()), report
        with torch.no_grad():
            logits[name] = loaded(torch.tensor([IDS])).logits[0].numpy()
        line = dict(name=name, config=config, shapes={key: x.shape for key, x in weights.items()})
        if case.converter_options is not None:
            line["gguf"] = describe(convert(folder, config["architectures"][0], case.converter_options), weights)
        lines.append(json.dumps(line, separators=(",", ":")) + "\n")
    FIXTURES.mkdir(exist_ok=True)
    (FIXTURES / "families.jsonl").write_text("".join(lines))
    (FIXTURES / "families.safetensors").write_bytes(save(logits))


with tempfile.TemporaryDirectory() as temporary:
    main(Path(sys.argv[2] if len(sys.argv) > 2 else temporary))
