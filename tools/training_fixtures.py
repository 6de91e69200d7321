"""Records what PyTorch makes of the options of training, and Keras of a rotation, in tests/fixtures/training.jsonl.

    python tools/training_fixtures.py
"""

import json
import os
from pathlib import Path
from unittest.mock import patch

import torch
import torch.nn.functional as F
from op_fixtures import Random, numbers
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

os.environ["KERAS_BACKEND"] = "torch"
import keras

torch.set_default_dtype(torch.float64)

LABELS = torch.tensor([2, -100, 1, 1, 0, -100, -100, 2, 0, 1, 2])


def trained(optimizer: str, options: dict, compile: dict, penalty: dict = {}, activity: float = 0) -> dict:
    """Two dense layers, for two epochs in batches of 4."""
    x = numbers(1, Random((len(LABELS), 4)))
    net = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Tanh(), torch.nn.Linear(6, 3))
    for i, weight in enumerate(net.parameters()):
        weight.data = numbers(10 + i, Random(tuple(weight.t().shape), -0.5, 0.5)).t().contiguous()
    kernels, biases = [net[0].weight, net[2].weight], [net[0].bias, net[2].bias]
    if optimizer == "muon":
        adjust = {"matchRmsAdamw": "match_rms_adamw"}.get(options.get("adjustLr"))
        rules = [
            torch.optim.Muon(kernels, options["lr"], nesterov=options.get("nesterov", True), adjust_lr_fn=adjust),
            torch.optim.AdamW(biases, options["lr"], weight_decay=0.1),
        ]
    else:
        rules = [torch.optim.SGD(net.parameters(), **options)]
    averaged = AveragedModel(net, multi_avg_fn=get_ema_multi_avg_fn(compile.get("ema", 0)))

    def loss_of(net: torch.nn.Sequential, rows: slice) -> torch.Tensor:
        loss = F.cross_entropy(net(x[rows]), LABELS[rows], label_smoothing=compile.get("labelSmoothing", 0))
        kernel = net[0].weight
        loss = loss + penalty.get("l1", 0) * kernel.abs().sum() + penalty.get("l2", 0) * kernel.square().sum()
        return loss + activity * net[:2](x[rows]).square().mean()

    for start in [*range(0, len(LABELS), 4)] * 2:
        net.zero_grad()
        loss_of(net, slice(start, start + 4)).backward()
        # Muon would round its iteration to 16 bits.
        with patch.object(torch, "bfloat16", torch.float64):
            for rule in rules:
                rule.step()
        averaged.update_parameters(net)
    final, counted = averaged.module, LABELS >= 0
    return {
        "optimizer": [optimizer, options],
        "compile": compile,
        "penalty": penalty,
        "activity": activity,
        "labels": LABELS.tolist(),
        "weights": torch.cat([weight.t().flatten() for weight in final.parameters()]).tolist(),
        "loss": loss_of(final, slice(None)).item(),
        "accuracy": (final(x).argmax(1) == LABELS)[counted].double().mean().item(),
    }


def rotated(fill_mode: str) -> dict:
    layer = keras.layers.RandomRotation((0.1, 0.1), fill_mode=fill_mode)
    images = numbers(1, Random((1, 4, 5, 1))).float()
    return {"fillMode": fill_mode, "rotated": layer(images, training=True).flatten().tolist()}


sgd = ("sgd", {"lr": 0.2, "momentum": 0.5})
records = [
    trained(*sgd, {}),
    trained(*sgd, {"labelSmoothing": 0.2}),
    trained(*sgd, {"ema": 0.7}),
    trained(*sgd, {}, {"l1": 0.01, "l2": 0.05}),
    trained(*sgd, {}, activity=0.5),
    trained("muon", {"lr": 0.05}, {}),
    trained("muon", {"lr": 0.05, "nesterov": False, "adjustLr": "matchRmsAdamw"}, {}),
    *map(rotated, ["reflect", "nearest", "constant"]),
]
path = Path(__file__).parent.parent / "tests" / "fixtures" / "training.jsonl"
path.write_text("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))
