"""Records adapters for some tiny language models, and what PEFT computes with them, in tests/fixtures/llm/lora.

    python tools/lora_fixtures.py KEEP

KEEP is where tools/llm_fixtures.py left the models. Beside each adapter, expected.safetensors has the logits, the
gradients of their cross-entropy, and the losses and parameters after two epochs on conversations.json.
"""

import json
import random
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

FIXTURES = Path(__file__).parent.parent / "tests/fixtures/llm"
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
ADAPTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("Llama 3 with scaled RoPE and tied weights", dict(target_modules="all-linear")),
    "moe": ("Qwen3 MoE", dict(target_modules=ATTENTION, use_rslora=True, layers_to_transform=[0])),
    "phi3": ("Phi-3 with a window", dict(
        target_modules=["qkv_proj", "gate_up_proj"], rank_pattern={"gate_up_proj": 1},
        alpha_pattern={r"^model\.layers\.1\..*_proj": 5})),
}
# The tokenizer of tests/llm/lora/tuned.ts.
ROLES, END, LETTERS = {"user": 0, "assistant": 1}, 2, "abcdefghijklmnopqrstu"
BATCH, LR = 12, 1e-2


def conversation(draw: random.Random) -> list[dict[str, str]]:
    roles = ["user", "assistant"] * draw.randint(1, 3)
    return [dict(role=role, content="".join(draw.choices(LETTERS, k=draw.randint(5, 8)))) for role in roles]


def padded(batch: list[list[dict[str, str]]]) -> dict[str, torch.Tensor]:
    rows = []
    for messages in batch:
        ids, labels = [], []
        for message in messages:
            said = [3 + LETTERS.index(letter) for letter in message["content"]] + [END]
            ids += [ROLES[message["role"]], *said]
            labels += [-100, *(said if message["role"] == "assistant" else [-100] * len(said))]
        rows.append((ids, labels))
    pad = lambda lists, value: torch.nn.utils.rnn.pad_sequence([torch.tensor(each) for each in lists], True, value)
    return dict(input_ids=pad([ids for ids, _ in rows], 0), labels=pad([labels for _, labels in rows], -100))


def record(base: Path, settings: dict[str, Any], folder: Path, conversations: list[Any]) -> None:
    torch.manual_seed(0)
    loaded = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32, attn_implementation="eager")
    config = LoraConfig(task_type="CAUSAL_LM", r=2, lora_alpha=3, init_lora_weights=False, **settings)
    model = get_peft_model(loaded, config)
    model.peft_config["default"].base_model_name_or_path = None
    model.name_or_path = loaded.name_or_path = ""
    model.save_pretrained(folder)
    (folder / "README.md").unlink()
    trained = {name.replace(".default", ""): x for name, x in model.named_parameters() if x.requires_grad}

    ids = load_file(FIXTURES / "families.safetensors")["ids"].long()[None]
    output = model(input_ids=ids, labels=ids)
    output.loss.backward()
    expected = {"logits": output.logits[0].detach()}
    expected |= {f"gradient {name}": x.grad.clone() for name, x in trained.items()}

    optimizer, losses = torch.optim.Adam(trained.values(), LR), []
    for _ in range(2):
        total = count = 0
        for first in range(0, len(conversations), BATCH):
            batch = padded(conversations[first:first + BATCH])
            optimizer.zero_grad()
            loss, targets = model(**batch).loss, (batch["labels"] != -100).sum().item()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained.values(), 1.0)
            optimizer.step()
            total, count = total + loss.item() * targets, count + targets
        losses.append(total / count)
    expected |= {"losses": torch.tensor(losses), **{f"tuned {name}": x.detach() for name, x in trained.items()}}
    save_file(expected, folder / "expected.safetensors")


names = [json.loads(line)["name"] for line in (FIXTURES / "families.jsonl").read_text().splitlines()]
draw = random.Random(1)
conversations = [conversation(draw) for _ in range(14)]
shutil.rmtree(FIXTURES / "lora", ignore_errors=True)
for short, (name, settings) in ADAPTERS.items():
    record(Path(sys.argv[1]) / f"model{names.index(name)}", settings, FIXTURES / "lora" / short, conversations)
(FIXTURES / "lora/conversations.json").write_text(json.dumps(conversations))
