"""Records what PyTorch, in float64, makes of each layer and each loss, in tests/fixtures/{layers,losses}.jsonl.

    python tools/layer_fixtures.py

Inputs, weights and targets are not stored: they come from `numbers`, by the seeds and shapes in each line.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from op_fixtures import Random, listed, numbers
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

torch.set_default_dtype(torch.float64)

SAMPLES, BATCH, EPOCHS = 5, 3, 2
STATE = ("runningMean", "runningVar", "mean", "variance")
# The lengths of the padded sequences.
LENGTHS = [4, 1, 3, 2, 4]

Weights = dict[str, Tensor]


def spec_of(name: str, shape: tuple[int, ...]) -> Random:
    return Random(shape, 0.5, 2) if name.endswith(("runningVar", "variance")) else Random(shape, -0.5, 0.5)


def make_weights(shapes: dict[str, tuple[int, ...]]) -> Weights:
    return {
        name: numbers(10 + i, spec_of(name, shape)).requires_grad_(not name.endswith(STATE))
        for i, (name, shape) in enumerate(shapes.items())
    }


def train(
    weights: Weights,
    batch_loss: Callable[[slice], Tensor],
    clip: float | None = None,
    counts: list[int] = [1] * SAMPLES,
) -> list[float]:
    """Each epoch's mean loss, in which each sample has its count. Adam would blow up the rounding in gradients that are exactly 0."""
    trained = [weight for weight in weights.values() if weight.requires_grad]
    optimizer = torch.optim.SGD(trained, lr=0.1, momentum=0.5) if trained else None
    means = []
    for _ in range(EPOCHS if optimizer else 0):
        total = 0.0
        for start in range(0, SAMPLES, BATCH):
            loss = batch_loss(slice(start, start + BATCH))
            total += loss.item() * sum(counts[start : start + BATCH])
            optimizer.zero_grad()
            loss.backward()
            if clip:
                torch.nn.utils.clip_grad_norm_(trained, clip)
            optimizer.step()
        means.append(total / sum(counts))
    return means


layer_lines: list[str] = []


def layer(layers: list, x: tuple[int, ...] | Tensor, shapes: dict, forward: Callable[..., Tensor]) -> None:
    """`forward(x, training, *weights)`. `x` is the shape of a sample, or the ids themselves."""
    record: dict[str, Any] = {
        "layers": layers,
        "weights": {name: vars(spec_of(name, shape)) for name, shape in shapes.items()},
    }
    if isinstance(x, tuple):
        record["input"] = vars(Random((SAMPLES, *x)))
        x = numbers(1, Random((SAMPLES, *x))).requires_grad_()
    else:
        record["ids"] = x.tolist()
    weights = make_weights(shapes)
    y = forward(x, True, *weights.values())
    upstream = numbers(2, Random(tuple(y.shape)))
    sources = {name: each for name, each in {"x": x, **weights}.items() if each.requires_grad}
    gradients = torch.autograd.grad((y * upstream).sum(), list(sources.values()))
    record |= {"output": listed(y), "gradients": dict(zip(sources, map(listed, gradients)))}

    # Flattened steps of padding are no part of the loss.
    is_padded = layers[-1][0] == "flatten" and layers[0][1].get("maskZero")

    def batch_loss(rows: slice) -> Tensor:
        errors = F.mse_loss(forward(x[rows].detach(), True, *weights.values()), upstream[rows], reduction="none")
        return (errors.unflatten(1, (x.shape[1], -1))[x[rows] != 0] if is_padded else errors).mean()

    record["losses"] = train(weights, batch_loss, counts=LENGTHS if is_padded else [1] * SAMPLES)
    if record["losses"]:
        record["prediction"] = listed(forward(x[:2], False, *weights.values()))
    layer_lines.append(json.dumps(record, separators=(",", ":")))


def alone(kind: str, options: dict, x: Any, shapes: dict, forward: Callable[..., Tensor]) -> None:
    layer([[kind, options]], x, {f"{kind}.{name}": shape for name, shape in shapes.items()}, forward)


def channels_last(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, _, *weights: op(x.movedim(-1, 1), *weights).movedim(1, -1)


def linear_layers() -> None:
    alone(
        "dense",
        {"units": 3, "activation": "tanh"},
        (4,),
        {"kernel": (4, 3), "bias": (3,)},
        lambda x, _, k, b: (x @ k + b).tanh(),
    )
    alone("dense", {"units": 2, "useBias": False}, (2, 3), {"kernel": (3, 2)}, lambda x, _, k: x @ k)

    def conv(kind: str, options: dict, x: tuple, kernel: tuple, filters: int, op: Callable[..., Tensor]) -> None:
        reference = channels_last(lambda x, k, b: op(x, k.permute(-1, -2, *range(k.dim() - 2)), b))
        alone(kind, options, x, {"kernel": kernel, "bias": (filters,)}, reference)

    conv(
        "conv1d",
        {"filters": 2, "kernelSize": 3, "stride": 2, "padding": "same"},
        (6, 2),
        (3, 2, 2),
        2,
        lambda x, k, b: F.conv1d(F.pad(x, (0, 1)), k, b, 2),
    )
    conv(
        "conv1d",
        {"filters": 2, "kernelSize": 2, "dilationRate": 2, "padding": "causal"},
        (4, 2),
        (2, 2, 2),
        2,
        lambda x, k, b: F.conv1d(F.pad(x, (2, 0)), k, b, dilation=2),
    )
    conv(
        "conv2d",
        {"filters": 2, "kernelSize": [2, 3], "activation": "relu"},
        (3, 4, 2),
        (2, 3, 2, 2),
        2,
        lambda x, k, b: F.conv2d(x, k, b).relu(),
    )
    conv(
        "conv2d",
        {"filters": 2, "kernelSize": 3, "groups": 2, "strides": 2, "padding": 1},
        (3, 2, 4),
        (3, 3, 2, 2),
        2,
        lambda x, k, b: F.conv2d(x, k, b, 2, 1, groups=2),
    )
    conv(
        "depthwiseConv2d",
        {"kernelSize": 2, "depthMultiplier": 2},
        (2, 3, 2),
        (2, 2, 1, 4),
        4,
        lambda x, k, b: F.conv2d(x, k, b, groups=2),
    )
    conv(
        "convTranspose2d",
        {"filters": 1, "kernelSize": 4, "stride": 2, "padding": "same"},
        (2, 2, 3),
        (4, 4, 1, 3),
        1,
        lambda x, k, b: F.conv_transpose2d(x, k, b, 2, 1),
    )


def composite_layers() -> None:
    alone(
        "conv3d",
        {"filters": 2, "kernelSize": [2, 1, 2], "stride": [1, 1, 2]},
        (3, 1, 4, 2),
        {"kernel": (2, 1, 2, 2, 2), "bias": (2,)},
        channels_last(lambda x, k, b: F.conv3d(x, k.permute(4, 3, 0, 1, 2), b, (1, 1, 2))),
    )
    alone(
        "separableConv2d",
        {"filters": 3, "kernelSize": 2, "depthMultiplier": 2},
        (2, 3, 2),
        {"depthwiseKernel": (2, 2, 1, 4), "pointwiseKernel": (1, 1, 4, 3), "bias": (3,)},
        channels_last(
            lambda x, d, p, b: F.conv2d(F.conv2d(x, d.permute(3, 2, 0, 1), groups=2), p.permute(3, 2, 0, 1), b)
        ),
    )
    alone(
        "groupNorm",
        {"groups": 2},
        (3, 4),
        {"gamma": (4,), "beta": (4,)},
        channels_last(lambda x, gamma, beta: F.group_norm(x, 2, gamma, beta)),
    )
    alone(
        "timeDistributed",
        {"layer": ["conv1d", {"filters": 1, "kernelSize": 2}]},
        (2, 3, 2),
        {"layer.kernel": (2, 2, 1), "layer.bias": (1,)},
        lambda x, _, k, b: torch.stack([F.conv1d(step.mT, k.permute(2, 1, 0), b).mT for step in x.unbind(1)], 1),
    )
    alone("positionEmbedding", {"maxLength": 4}, (3, 2), {"embeddings": (4, 2)}, lambda x, _, table: x + table[:3])

    shapes = {"attentionNorm.gamma": (4,), "attentionNorm.beta": (4,)}
    for part in ("query", "key", "value", "output"):
        shapes |= {f"attention.{part}.kernel": (4, 4), f"attention.{part}.bias": (4,)}
    shapes |= {"feedForwardNorm.gamma": (4,), "feedForwardNorm.beta": (4,)}
    shapes |= {"expand.kernel": (4, 3), "expand.bias": (3,), "contract.kernel": (3, 4), "contract.bias": (4,)}
    for norm_first in (True, False):

        def encode(x: Tensor, _: bool, *w: Tensor) -> Tensor:
            module = torch.nn.TransformerEncoderLayer(4, 2, 3, 0, "gelu", batch_first=True, norm_first=norm_first)
            given = {"self_attn.in_proj_weight": torch.cat(w[2:8:2], 1).T, "self_attn.in_proj_bias": torch.cat(w[3:8:2])}
            for name, i in {"norm1": 0, "self_attn.out_proj": 8, "norm2": 10, "linear1": 12, "linear2": 14}.items():
                given |= {f"{name}.weight": w[i].t(), f"{name}.bias": w[i + 1]}
            later = torch.ones(2, 2, dtype=torch.bool).triu(1) if norm_first else None
            return torch.func.functional_call(module, given, (x, later))

        options = {"numHeads": 2, "ffDim": 3, "normFirst": norm_first, "causal": norm_first}
        alone("transformerBlock", options, (2, 4), shapes, encode)


def plain_layers() -> None:
    for kind, options, x, op in [
        ("maxPool1d", {}, (5, 2), lambda x: F.max_pool1d(x, 2)),
        (
            "avgPool1d",
            {"poolSize": 3, "stride": 1, "padding": "same"},
            (4, 1),
            lambda x: F.avg_pool1d(x, 3, 1, 1, count_include_pad=False),
        ),
        ("maxPool2d", {"poolSize": 2, "stride": 1}, (3, 3, 1), lambda x: F.max_pool2d(x, 2, 1)),
        ("avgPool2d", {}, (2, 4, 2), lambda x: F.avg_pool2d(x, 2)),
        ("globalAvgPool1d", {}, (3, 2), lambda x: x.mean(2)),
        ("globalMaxPool1d", {}, (3, 2), lambda x: x.amax(2)),
        ("globalAvgPool2d", {}, (2, 3, 2), lambda x: x.mean((2, 3))),
        ("globalMaxPool2d", {}, (2, 3, 2), lambda x: x.amax((2, 3))),
        ("upsampling1d", {"size": 3}, (2, 2), lambda x: F.interpolate(x, scale_factor=3)),
        ("upsampling2d", {"size": [2, 3]}, (2, 1, 2), lambda x: F.interpolate(x, scale_factor=(2, 3))),
        (
            "upsampling2d",
            {"interpolation": "bilinear"},
            (2, 2, 1),
            lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
        ),
        ("activation", {"activation": "gelu"}, (3,), F.gelu),
        ("rescaling", {"scale": 0.5, "offset": -1}, (3,), lambda x: x / 2 - 1),
    ]:
        alone(kind, options, x, {}, channels_last(op))
    alone("flatten", {}, (2, 3), {}, lambda x, _: x.flatten(1))
    alone("reshape", {"targetShape": [-1, 2]}, (2, 3), {}, lambda x, _: x.reshape(-1, 3, 2))


def norm_layers() -> None:
    affine = {"gamma": (3,), "beta": (3,)}
    for options, x in [({}, (3,)), ({"momentum": 0.3, "eps": 0.01}, (2, 2, 3))]:

        def batch_norm(x: Tensor, training: bool, gamma: Tensor, beta: Tensor, mean: Tensor, var: Tensor) -> Tensor:
            settings = (training, options.get("momentum", 0.1), options.get("eps", 1e-5))
            return F.batch_norm(x.movedim(-1, 1), mean, var, gamma, beta, *settings).movedim(1, -1)

        alone("batchNorm", options, x, {**affine, "runningMean": (3,), "runningVar": (3,)}, batch_norm)
    alone("layerNorm", {}, (2, 3), affine, lambda x, _, gamma, beta: F.layer_norm(x, (3,), gamma, beta))
    alone("rmsNorm", {"eps": 0.1}, (2, 3), {"gamma": (3,)}, lambda x, _, gamma: F.rms_norm(x, (3,), gamma, 0.1))
    alone("normalization", {}, (3,), {"mean": (3,), "variance": (3,)}, lambda x, _, mean, var: (x - mean) / var.sqrt())


UNITS = 3


def recurrent_shapes(kind: str, prefix: str) -> dict:
    width = UNITS * {"lstm": 4, "gru": 3, "simpleRnn": 1}[kind]
    bias = (2, width) if kind == "gru" else (width,)
    return {f"{prefix}.kernel": (2, width), f"{prefix}.recurrentKernel": (UNITS, width), f"{prefix}.bias": bias}


def run_recurrent(kind: str, x: Tensor, weights: tuple, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Every step's output and the last, from PyTorch's own module. Its GRU has the first two gates the other way."""
    make = getattr(torch.nn, kind.removeprefix("simple").upper())
    module = make(2, UNITS, batch_first=True, bidirectional=len(weights) == 6)
    order = (
        [*range(weights[0].shape[1])]
        if kind != "gru"
        else [*range(UNITS, 2 * UNITS), *range(UNITS), *range(2 * UNITS, 3 * UNITS)]
    )
    given = {}
    for suffix, start in zip(["l0", "l0_reverse"], range(0, len(weights), 3)):
        kernel, recurrent, bias = weights[start : start + 3]
        biases = bias if kind == "gru" else (bias, torch.zeros_like(bias))
        for name, value in zip(["weight_ih", "weight_hh", "bias_ih", "bias_hh"], [kernel.T, recurrent.T, *biases]):
            given[f"{name}_{suffix}"] = value[order]
    packed = x if lengths is None else pack_padded_sequence(x, lengths, True, False)
    sequence, state = torch.func.functional_call(module, given, (packed,))
    if lengths is not None:
        sequence = pad_packed_sequence(sequence, True, total_length=x.shape[1])[0]
    return sequence, torch.cat(list(state[0] if kind == "lstm" else state), -1)


def attend(x: Tensor, weights: tuple, **masks: Any) -> Tensor:
    q, k, v = ((x @ weights[i] + weights[i + 1]).unflatten(-1, (2, 2)).transpose(1, 2) for i in (0, 2, 4))
    return F.scaled_dot_product_attention(q, k, v, **masks).transpose(1, 2).flatten(2) @ weights[6] + weights[7]


def sequence_layers() -> None:
    ids = numbers(3, Random((SAMPLES, 4), 1, 6, "i32", whole=True)) * (torch.arange(4) < torch.tensor(LENGTHS)[:, None])
    alone("embedding", {"inputDim": 6, "outputDim": 2}, ids, {"embeddings": (6, 2)}, lambda x, _, table: table[x])
    embedding, table = (
        ["embedding", {"inputDim": 6, "outputDim": 2, "maskZero": True}],
        {"embedding.embeddings": (6, 2)},
    )

    def masked_mean(values: Tensor, ids: Tensor) -> Tensor:
        return (values * (ids > 0)[..., None]).sum(1) / (ids > 0).sum(1, True)

    for kind in ("lstm", "gru"):
        one_way = recurrent_shapes(kind, kind)
        both_ways = recurrent_shapes(kind, "bidirectional.forwards") | recurrent_shapes(kind, "bidirectional.backwards")
        last, every = [kind, {"units": UNITS}], [kind, {"units": UNITS, "returnSequences": True}]

        def padded(x: Tensor, table: Tensor, weights: tuple) -> tuple[Tensor, Tensor]:
            return run_recurrent(kind, table[x], weights, (x > 0).sum(1))

        layer([last], (4, 2), one_way, lambda x, _, *w: run_recurrent(kind, x, w)[1])
        layer([every], (3, 2), one_way, lambda x, _, *w: run_recurrent(kind, x, w)[0])
        layer([embedding, last], ids, table | one_way, lambda x, _, t, *w: padded(x, t, w)[1])
        layer(
            [embedding, ["bidirectional", {"layer": last}]],
            ids,
            table | both_ways,
            lambda x, _, t, *w: padded(x, t, w)[1],
        )
        layer(
            [embedding, ["bidirectional", {"layer": every}], ["flatten", {}]],
            ids,
            table | both_ways,
            lambda x, _, t, *w: padded(x, t, w)[0].flatten(1),
        )

    layer(
        [embedding, ["simpleRnn", {"units": UNITS}]],
        ids,
        table | recurrent_shapes("simpleRnn", "simpleRnn"),
        lambda x, _, t, *w: run_recurrent("simpleRnn", t[x], w, (x > 0).sum(1))[1],
    )

    heads = {}
    for part, kernel in [("query", (2, 4)), ("key", (2, 4)), ("value", (2, 4)), ("output", (4, 2))]:
        heads |= {f"multiHeadAttention.{part}.kernel": kernel, f"multiHeadAttention.{part}.bias": kernel[1:]}
    options = {"numHeads": 2, "keyDim": 2}
    layer(
        [["multiHeadAttention", options | {"causal": True}]],
        (3, 2),
        heads,
        lambda x, _, *w: attend(x, w, is_causal=True),
    )
    layer(
        [embedding, ["multiHeadAttention", options], ["globalAvgPool1d", {}]],
        ids,
        table | heads,
        lambda x, _, t, *w: masked_mean(attend(t[x], w, attn_mask=(x > 0)[:, None, None]), x),
    )
    layer(
        [embedding, ["globalMaxPool1d", {}]],
        ids,
        table,
        lambda x, _, t: t[x].masked_fill((x == 0)[..., None], -9).amax(1),
    )


def loss_lines() -> list[str]:
    """One dense layer under each loss, plain and then with weights and clipping."""
    x, sample_weight = numbers(1, Random((SAMPLES, 4))), numbers(4, Random((SAMPLES,), 0, 2))
    labels, answers = torch.tensor([2, 0, 1, 1, 2]), torch.tensor([1.0, 0, 0, 1, 1])
    values, each = numbers(5, Random((SAMPLES, 3), -3, 3)), {"reduction": "none"}
    records = []
    for loss, activations, y, reference in [
        (
            "sparseCategoricalCrossentropy",
            ["softmax", "linear", "logSoftmax"],
            labels,
            lambda z, y: F.cross_entropy(z, y, **each),
        ),
        (
            "categoricalCrossentropy",
            ["softmax", "linear"],
            F.one_hot(labels).double(),
            lambda z, y: F.cross_entropy(z, y, **each),
        ),
        (
            "binaryCrossentropy",
            ["sigmoid", "linear"],
            answers,
            lambda z, y: F.binary_cross_entropy_with_logits(z[:, 0], y, **each),
        ),
        (
            "binaryCrossentropy",
            ["sigmoid"],
            (values > 0).double(),
            lambda z, y: F.binary_cross_entropy_with_logits(z, y, **each).mean(1),
        ),
        ("mse", ["linear"], values[:, 0], lambda z, y: F.mse_loss(z[:, 0], y, **each)),
        ("mae", ["linear"], values, lambda z, y: F.l1_loss(z, y, **each).mean(1)),
        ("huber", ["linear"], values, lambda z, y: F.huber_loss(z, y, **each).mean(1)),
    ]:
        units = 3 if y is labels or y.dim() == 2 else 1
        classes = labels if "ategorical" in loss else answers if y is answers else None
        weighted = {"sampleWeight": sample_weight.tolist()} | ({} if classes is None else {"classWeight": {1: 3}})
        for options, clip in [({}, None), (weighted, 0.5)]:
            factors = (
                sample_weight * (1 if classes is None else 1 + 2 * (classes == 1)) if options else torch.ones(SAMPLES)
            )
            weights = make_weights({"kernel": (4, units), "bias": (units,)})
            kernel, bias = weights.values()
            losses = train(
                weights, lambda rows: (reference(x[rows] @ kernel + bias, y[rows]) * factors[rows]).mean(), clip
            )
            record = {"loss": loss, "activations": activations, "units": units, "y": y.tolist(), "options": options}
            record |= {"losses": losses, "kernel": listed(kernel)} | ({"clipNorm": clip} if clip else {})
            records.append(json.dumps(record, separators=(",", ":")))
    return records


for family in (linear_layers, plain_layers, norm_layers, sequence_layers, composite_layers):
    family()
folder = Path(__file__).parent.parent / "tests" / "fixtures"
(folder / "layers.jsonl").write_text("\n".join(layer_lines) + "\n")
(folder / "losses.jsonl").write_text("\n".join(loss_lines()) + "\n")
