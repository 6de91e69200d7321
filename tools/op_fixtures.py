"""Records PyTorch's float64 values and first three derivatives of every op in tests/fixtures/ops.jsonl.

    python tools/op_fixtures.py

Each line holds a Gabbro call and what it should give. Inputs and upstream gradients are not stored:
`numbers` here and in tests/support/fixtures.ts derive the same ones from a seed.
"""

import dataclasses
import functools
import itertools
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

# Every input is a multiple of this, and below 8, so that f32 and f16 hold it exactly.
GRAIN = 256


@dataclass
class Random:
    shape: tuple[int, ...]
    low: float = -2
    high: float = 2
    dtype: str = "f32"
    # Whole numbers, so that there are ties.
    whole: bool = False
    grad: bool = True


@dataclass
class Given(Random):
    """Chosen values, such as NaN."""

    values: tuple[float | str, ...] = ()


def given(values: list[Any], dtype: str = "f32", grad: bool = True) -> Given:
    x = listed(torch.tensor(values, dtype=torch.float64))
    return Given(tuple(x["shape"]), dtype=dtype, grad=grad and dtype == "f32", values=tuple(x["values"]))


def R(*shape: int, **options: Any) -> Random:
    return Random(shape, **options)


def positive(*shape: int, **options: Any) -> Random:
    return Random(shape, 0.25, 3, **options)


def tied(*shape: int) -> Random:
    return Random(shape, -2, 3, whole=True)


def ints(low: int, high: int, *shape: int, dtype: str = "i32") -> Random:
    return Random(shape, low, high, dtype, whole=True, grad=False)


def numbers(seed: int, spec: Random) -> Tensor:
    state, values = seed * 7919 + 1, []
    grain = 1 if spec.whole else GRAIN
    for _ in range(math.prod(spec.shape)):
        state = state * 48271 % 2147483647
        values.append(spec.low + state % round((spec.high - spec.low) * grain) / grain)
    if isinstance(spec, Given):
        values = [float(value) for value in spec.values]
    dtype = {"f32": torch.float64, "bool": torch.bool}.get(spec.dtype, torch.int64)
    return torch.tensor(values, dtype=torch.float64).reshape(spec.shape).to(dtype)


def listed(x: Tensor) -> dict[str, Any]:
    def number(value: float) -> float | int | str:
        if not math.isfinite(value):
            return json.dumps(value)
        return int(value) if value == int(value) else float(f"{value:.8g}")

    return {"shape": list(x.shape), "values": [number(value) for value in x.flatten().tolist()]}


lines: list[str] = []


def higher_derivatives(outputs: list[Tensor], leaves: list[Tensor]) -> list[list[dict[str, Any]]]:
    """The second and third derivatives of a curved function of the outputs, each along seeded directions."""
    tensors, found = [torch.sin(y / 4) for y in outputs if y.requires_grad], []
    for order in (1, 2, 3):
        total = sum((x * numbers(100 * order + i, R(*x.shape))).sum() for i, x in enumerate(tensors))
        if total.requires_grad:
            tensors = torch.autograd.grad(total, leaves, create_graph=True, materialize_grads=True)
        else:
            tensors = [torch.zeros_like(x) for x in leaves]
        found.append([listed(x) for x in tensors])
    return found[1:]


def case(op: str, args: list[Any], reference: Callable[..., Any], edge: bool = False) -> None:
    """`reference` takes the tensors among `args`, in order."""
    inputs: list[Tensor] = []

    def describe(item: Any) -> Any:
        if isinstance(item, Random):
            inputs.append(numbers(len(inputs), item).requires_grad_(item.grad))
            return {"random": vars(item)}
        if isinstance(item, dict):
            return {key: describe(value) for key, value in item.items()}
        return [describe(each) for each in item] if isinstance(item, list) else item

    described = describe(args)
    result = reference(*inputs)
    outputs = list(result) if isinstance(result, tuple | list) else [result]
    terms = [(y * numbers(100 + i, R(*y.shape))).sum() for i, y in enumerate(outputs) if y.requires_grad]
    leaves = [x for x in inputs if x.requires_grad]
    gradients = torch.autograd.grad(sum(terms), leaves, retain_graph=True) if terms else []
    record = {"op": op, "args": described, "outputs": [listed(y) for y in outputs], "gradients": [listed(g) for g in gradients]}
    if edge:
        record["isEdge"] = True
    elif terms:
        record["second"], record["third"] = higher_derivatives(outputs, leaves)
    lines.append(json.dumps(record, separators=(",", ":")))


def elementwise() -> None:
    for op in ("add", "sub", "mul", "div", "pow", "maximum", "minimum"):
        function = getattr(torch, op)
        case(op, [positive(3, 1, 5), positive(2, 1)], function)
        case(op, [positive(7), 1.5], lambda x: function(x, torch.tensor(1.5)))
        case(op, [0.75, positive(7)], lambda x: function(torch.tensor(0.75), x))
    for op in ("maximum", "minimum"):
        case(op, [tied(19), tied(19)], getattr(torch, op))
    case("mul", [R(2, 1, 2, 1, 1, 3, 1, 2), R(2, 1, 1, 2, 1, 1, 2)], torch.mul)
    case("add", [R(), R(0, 3)], torch.add)
    case("div", [ints(-9, 9, 11), ints(1, 5, 11)], lambda a, b: a.double() / b)
    case("pow", [ints(-4, 5, 19), ints(0, 9, 19)], torch.pow)
    # As monomials, because torch.pow's third derivative at 0 is NaN.
    case("pow", [tied(19), Random((19,), 0, 4, whole=True, grad=False)], lambda x, n: sum((n == k) * x**k for k in range(4)))
    for power in (2, 3, 0.5, -1, 0):
        case("pow", [positive(7), power], lambda x: x**power)
    comparisons = {"equal": "eq", "notEqual": "ne", "less": "lt", "lessEqual": "le", "greater": "gt", "greaterEqual": "ge"}
    for op, name in comparisons.items():
        case(op, [tied(3, 7), tied(7)], getattr(torch, name))
    case("where", [ints(0, 2, 3, 1, dtype="bool"), R(3, 5), R(5)], torch.where)
    case("where", [ints(0, 2, 9, dtype="bool"), 2.5, R(9)], lambda keep, x: torch.where(keep, 2.5, x))
    # No value is on a limit: the gradient there differs between PyTorch releases.
    case("clamp", [tied(19), -1.5, 0.5], lambda x: x.clamp(-1.5, 0.5))
    case("clamp", [R(19), None, 0.5], lambda x: x.clamp(max=0.5))
    case("clamp", [R(19), -0.5], lambda x: x.clamp(min=-0.5))
    case("clamp", [R(5, 7), R(7), R(5, 1)], torch.clamp)
    for op in ("neg", "abs", "square", "exp", "sin", "cos", "erf", "floor", "ceil", "round", "sign", "sigmoid", "tanh"):
        case(op, [R(19, low=-6, high=6)], getattr(torch, op))
    for op in ("sqrt", "rsqrt", "log", "log1p"):
        case(op, [positive(19)], getattr(torch, op))
    for op in ("relu", "silu", "softplus", "elu", "gelu"):
        case(op, [R(19, low=-6, high=6)], getattr(F, op))
    for op in ("relu", "abs", "sign"):
        case(op, [tied(11)], getattr(torch, op))
    case("isNaN", [R(3)], torch.isnan)
    case("gelu", [R(19, low=-6, high=6), {"approximate": True}], lambda x: F.gelu(x, approximate="tanh"))
    case("leakyRelu", [tied(11)], F.leaky_relu)
    case("leakyRelu", [R(11), 0.3], lambda x: F.leaky_relu(x, 0.3))


def functions() -> None:
    for op in ("atan", "sinh", "cosh", "asinh"):
        case(op, [R(19, low=-3, high=3)], getattr(torch, op))
    for op in ("tan", "asin", "acos", "atanh"):
        case(op, [R(19, low=-0.75, high=0.75)], getattr(torch, op))
    case("acosh", [R(19, low=1.25, high=7)], torch.acosh)
    case("reciprocal", [positive(19)], torch.reciprocal)
    case("atan2", [R(5, 1), R(7)], torch.atan2)
    case("atan2", [0, R(7)], lambda x: torch.atan2(0 * x.detach().abs(), x))
    # PyTorch's own have no third derivative.
    case("hardSigmoid", [R(19, low=-6, high=6)], lambda x: (x / 6 + 0.5).clamp(0, 1))
    case("hardSwish", [R(19, low=-6, high=6)], lambda x: x * (x / 6 + 0.5).clamp(0, 1))
    case("mish", [R(19, low=-6, high=6)], lambda x: x * F.softplus(x).tanh())
    case("mod", [R(3, 7, low=-7, high=7), R(7, low=0.5)], torch.remainder)
    case("mod", [R(19, low=-7, high=7), -1.25], lambda x: x % -1.25)
    case("mod", [ints(-99, 99, 19), ints(-9, -1, 19)], torch.remainder)
    case("isInf", [R(3)], torch.isinf)
    case("logicalNot", [tied(11)], torch.logical_not)
    for op in ("and", "or", "xor"):
        case(f"logical{op.title()}", [ints(0, 2, 3, 7, dtype="bool"), ints(-1, 3, 7)], getattr(torch, f"logical_{op}"))


def reductions() -> None:
    named = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin, "variance": torch.var, "logSumExp": torch.logsumexp}
    for op, function in named.items():
        values = tied if op in ("max", "min") else R
        case(op, [values(3, 5)], lambda x: function(x, (0, 1)))
        case(op, [values(2, 7, 3), -2], lambda x: function(x, -2))
        case(op, [values(3, 2, 4), [2, 0], {"keepDims": True}], lambda x: function(x, (0, 2), keepdim=True))
    case("sum", [R(2, 1, 2, 1, 2, 1, 2, 2), [0, 4, 7]], lambda x: x.sum((0, 4, 7)))
    case("sum", [R(3, 0), 1], lambda x: x.sum(1))
    case("sum", [ints(100, 256, 3, 9, dtype="u8"), 1], lambda x: x.sum(1))
    case("variance", [R(3, 7), 1, {"correction": 0}], lambda x: x.var(1, correction=0))
    for op, function in {"argMax": torch.argmax, "argMin": torch.argmin}.items():
        case(op, [tied(3, 9, 2), 1], lambda x: function(x, 1))
        case(op, [tied(3, 9)], function)
    case("cumsum", [R(2, 7, 3), 1], lambda x: x.cumsum(1))
    case("cumsum", [ints(0, 2, 3, 9, dtype="bool"), -1], lambda x: x.cumsum(-1))
    case("topK", [tied(3, 11), 4], lambda x: [part[:, :4] for part in x.sort(descending=True, stable=True)])
    case("topK", [tied(9, 2, 3), 4, {"axis": 0, "largest": False}], lambda x: [part[:4] for part in x.sort(dim=0, stable=True)])
    case("topK", [ints(-5, 5, 11), 3, {"largest": False}], lambda x: [part[:3] for part in x.sort(stable=True)])
    # As monomials, because PyTorch's higher derivatives divide by the factors.
    case("prod", [tied(3, 5), 1], lambda x: math.prod(x.unbind(1)))
    case("prod", [R(3, 2, 2), [0, 2], {"keepDims": True}], lambda x: x.prod(0, True).prod(2, True))
    case("prod", [ints(-9, 9, 2, 3)], torch.prod)
    case("cumprod", [R(2, 7), 1], lambda x: x.cumprod(1))
    case("norm", [R(3, 5)], torch.linalg.vector_norm)
    for p in (1, 3, 0.5):
        case("norm", [R(3, 5, low=0.5), -1, {"p": p, "keepDims": True}], lambda x: torch.linalg.vector_norm(x, p, -1, True))
    for op, function in {"softmax": torch.softmax, "logSoftmax": torch.log_softmax}.items():
        case(op, [R(3, 19, low=-6, high=6)], lambda x: function(x, -1))
        case(op, [R(5, 2, 3), 0], lambda x: function(x, 0))


def movement() -> None:
    case("reshape", [R(2, 3, 4), [4, -1, 2]], lambda x: x.reshape(4, -1, 2))
    case("transpose", [R(2, 3, 4)], lambda x: x.permute(2, 1, 0))
    case("transpose", [R(2, 3, 4), [1, -1, 0]], lambda x: x.permute(1, 2, 0))
    case("slice", [R(5, 7), [1, -6], [99, -1], [2, 3]], lambda x: x[1:99:2, -6:-1:3])
    case("slice", [R(5, 7), [3, None], [None, 1], [-1, -2]], lambda x: x[[3, 2, 1, 0]][:, [6, 4, 2]])
    case("slice", [R(5, 2), [4], [2]], lambda x: x[4:2])
    case("concat", [[R(2, 3), R(2, 0), R(2, 4)], -1], lambda *parts: torch.cat(parts, -1))
    case("stack", [[R(2, 3), R(2, 3)], 1], lambda *parts: torch.stack(parts, 1))
    case("split", [R(3, 7), [2, 0, 5], 1], lambda x: x.split([2, 0, 5], 1))
    case("pad", [R(2, 3), [[1, 0], [2, 3]], {"value": -1.5}], lambda x: F.pad(x, (2, 3, 1, 0), value=-1.5))
    case("broadcastTo", [R(3, 1), [2, 3, 4]], lambda x: x.expand(2, 3, 4))
    case("squeeze", [R(1, 3, 1), -1], lambda x: x.squeeze(-1))
    case("unsqueeze", [R(2, 3), -2], lambda x: x.unsqueeze(-2))
    case("flip", [R(2, 3, 4), [0, 2]], lambda x: x.flip(0, 2))
    case("take", [R(5, 3), ints(-5, 5, 2, 4)], lambda x, at: x[at])
    case("take", [R(2, 5, 3), ints(0, 5, 7, dtype="i64"), 1], lambda x, at: x[:, at])
    case("take", [R(2, 5), 3, -1], lambda x: x[:, 3])
    case("gather", [R(3, 5, 4), ints(0, 5, 2, 7, 3), 1], lambda x, at: x.gather(1, at))
    case("scatterAdd", [R(4, 3), ints(0, 4, 9, 3), R(9, 3), 0], lambda x, at, source: x.scatter_add(0, at, source))
    case("scatterAdd", [R(4, 3), ints(0, 3, 2, 5), R(2, 5, grad=False), 1], lambda x, at, source: x.scatter_add(1, at, source))
    case("scatter", [R(4, 3), ints(0, 4, 1, 2), R(2, 3, grad=False), 0], lambda x, at, source: x.scatter(0, at, source))
    case("scatter", [R(3, 4), ints(0, 4, 3, 1), R(3, 1), -1], lambda x, at, source: x.scatter(1, at, source))
    for reduce, name in {"max": "amax", "min": "amin", "sum": "sum"}.items():
        case("scatter", [tied(4, 3), ints(0, 4, 9, 3), tied(9, 3), 0, {"reduce": reduce}], lambda x, at, source: x.scatter_reduce(0, at, source, name))
    for mode in ("reflect", "replicate", "circular"):
        case("pad", [R(1, 3, 4), [[0, 0], [1, 0], [2, 3]], {"mode": mode}], lambda x: F.pad(x, (2, 3, 1, 0), mode))
    case("tile", [R(2, 3), [2, 1, 3]], lambda x: x.tile(2, 1, 3))
    case("tile", [R(2, 3), [2]], lambda x: x.tile(2))
    case("repeat", [R(2, 3, 2), 3, 1], lambda x: x.repeat_interleave(3, 1))
    case("repeat", [R(2, 3), 2], lambda x: x.repeat_interleave(2))
    case("tril", [R(2, 3, 4)], torch.tril)
    case("tril", [R(4, 3), -1], lambda x: x.tril(-1))
    case("triu", [R(3, 5), 2], lambda x: x.triu(2))
    case("booleanMask", [R(2, 2, 3), [[True, False], [True, True]]], lambda x: x[torch.tensor([[True, False], [True, True]])])
    case("oneHot", [ints(0, 5, 2, 3), 5], lambda at: F.one_hot(at, 5))


def products() -> None:
    shapes = [((5, 7), (7, 3)), ((7,), (7, 3)), ((5, 7), (7,)), ((7,), (7,)), ((2, 3, 5), (5, 4)), ((3, 5), (2, 5, 4))]
    for a, b in [*shapes, ((2, 1, 3, 5), (3, 5, 2)), ((5,), (2, 5, 3)), ((3, 0), (0, 2))]:
        case("matmul", [R(*a), R(*b)], torch.matmul)
    case("matmul", [ints(-9999, 9999, 2, 3, 5), ints(-9999, 9999, 5, 4)], torch.matmul)
    case("matmul", [ints(-128, 128, 2, 300, dtype="i8"), ints(0, 256, 300, 3, dtype="u8")], torch.matmul)
    equations = {"bij,bjk->bik": [(2, 3, 4), (2, 4, 2)], "...ii->...i": [(2, 3, 3)], "ji": [(2, 3)], "ab,bc,cd->a": [(2, 3), (3, 2), (2, 2)], "...j, ...j": [(2, 1, 3), (3, 1)]}
    for equation, operands in equations.items():
        case("einsum", [equation, *(R(*shape) for shape in operands)], lambda *xs: torch.einsum(equation, *xs))
    for tokens in (1, 6):
        case("expertMatmul", [R(tokens, 5), R(3, 5, 4), ints(0, 3, tokens, 2)], lambda x, experts, ids: torch.einsum("tk,tukn->tun", x, experts[ids]))
    case("expertMatmul", [R(4, 2, 5), R(3, 5, 4), ints(0, 3, 4, 2)], lambda x, experts, ids: torch.einsum("tuk,tukn->tun", x, experts[ids]))
    case("linear", [R(2, 3, 5), R(4, 5), R(4)], F.linear)


def channels_first(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Gabbro's kernels are PyTorch's with the axes reversed and the window moved to the front."""

    def wrapped(x: Tensor, *kernel: Tensor) -> Tensor:
        kernels = [each.permute(-1, -2, *range(each.dim() - 2)) for each in kernel]
        return function(x.movedim(-1, 1), *kernels).movedim(1, -1)

    return wrapped


def windows() -> None:
    def image_case(op: str, args: list[Any], function: Callable[..., Tensor]) -> None:
        case(op, args, channels_first(function))

    image_case("conv2d", [R(2, 5, 4, 3), R(3, 2, 3, 2)], F.conv2d)
    image_case("conv2d", [R(1, 7, 6, 2), R(3, 3, 2, 3), {"stride": [2, 1], "padding": [1, 2], "dilation": [1, 2]}], lambda x, k: F.conv2d(x, k, None, (2, 1), (1, 2), (1, 2)))
    image_case("conv2d", [R(1, 6, 5, 2), R(3, 2, 2, 3), {"stride": 2, "padding": "same"}], lambda x, k: F.conv2d(F.pad(x, (0, 1, 0, 1)), k, stride=2))
    image_case("conv2d", [R(1, 4, 4, 4), R(2, 2, 2, 6), {"groups": 2, "padding": [[2, 0], [0, 1]]}], lambda x, k: F.conv2d(F.pad(x, (0, 1, 2, 0)), k, groups=2))
    image_case("conv2d", [R(1, 4, 5, 3), R(3, 3, 1, 3), {"groups": 3, "padding": 1}], lambda x, k: F.conv2d(x, k, padding=1, groups=3))
    image_case("conv1d", [R(2, 11, 4), R(3, 2, 6), {"stride": 2, "padding": 1, "dilation": 2, "groups": 2}], lambda x, k: F.conv1d(x, k, None, 2, 1, 2, 2))
    image_case("conv1d", [R(1, 7, 2), R(3, 2, 2), {"padding": [[2, 0]]}], lambda x, k: F.conv1d(F.pad(x, (2, 0)), k))
    image_case("convTranspose2d", [R(2, 3, 2, 3), R(2, 3, 2, 3)], F.conv_transpose2d)
    options = {"stride": [2, 3], "padding": 1, "outputPadding": [1, 0], "groups": 2, "dilation": [1, 2]}
    # Cut from the whole output, because PyTorch has no third derivative with output_padding.
    image_case("convTranspose2d", [R(1, 3, 2, 4), R(3, 2, 1, 4), options], lambda x, k: F.conv_transpose2d(x, k, None, (2, 3), 0, 0, 2, (1, 2))[..., 1:, 1:-1])
    image_case("convTranspose2d", [R(1, 3, 2, 2), R(3, 3, 2, 2), {"stride": 2, "padding": "same"}], lambda x, k: F.conv_transpose2d(x, k, stride=2)[..., :6, :4])
    case("im2col1d", [R(2, 9, 3), {"kernelSize": 3, "stride": 2, "padding": 1, "dilation": 2}], lambda x: F.pad(x, (0, 0, 1, 1)).unfold(1, 5, 2)[..., ::2].mT.flatten(2))
    image_case("maxPool2d", [tied(2, 5, 4, 3), {"poolSize": 2}], lambda x: F.max_pool2d(x, 2))
    image_case("maxPool2d", [tied(1, 7, 6, 2), {"poolSize": [3, 2], "stride": [2, 1], "padding": 1, "dilation": [1, 2]}], lambda x: F.max_pool2d(x, (3, 2), (2, 1), 1, (1, 2)))
    image_case("maxPool2d", [R(1, 5, 5, 2), {"poolSize": 2, "padding": "same"}], lambda x: F.max_pool2d(x, 2, ceil_mode=True))
    image_case("avgPool2d", [R(1, 6, 5, 2), {"poolSize": 3, "stride": 2, "padding": 1}], lambda x: F.avg_pool2d(x, 3, 2, 1))
    image_case("avgPool2d", [R(1, 4, 5, 2), {"poolSize": 3, "stride": 1, "padding": "same"}], lambda x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False))
    image_case("resize", [R(1, 3, 7, 2), [7, 4]], lambda x: F.interpolate(x, (7, 4)))
    for corners in (False, True):
        image_case("resize", [R(1, 3, 7, 2), [7, 4], {"mode": "bilinear", "alignCorners": corners}], lambda x: F.interpolate(x, (7, 4), mode="bilinear", align_corners=corners))


def volumes() -> None:
    def volume_case(op: str, args: list[Any], function: Callable[..., Tensor]) -> None:
        case(op, args, channels_first(function))

    options = {"stride": [2, 1, 1], "padding": [1, 0, 1], "dilation": [2, 1, 1], "groups": 2}
    volume_case("conv3d", [R(2, 5, 2, 2, 2), R(2, 2, 2, 1, 2), options], lambda x, k: F.conv3d(x, k, None, (2, 1, 1), (1, 0, 1), (2, 1, 1), 2))
    volume_case("maxPool3d", [tied(1, 4, 3, 4, 2), {"stride": [1, 1, 2]}], lambda x: F.max_pool3d(x, 2, (1, 1, 2)))
    volume_case("avgPool3d", [R(1, 4, 3, 2, 2), {"padding": 1}], lambda x: F.avg_pool3d(x, 2, 2, 1))
    volume_case("avgPool3d", [R(1, 3, 3, 3, 1), {"poolSize": 3, "stride": 1, "padding": "same"}], lambda x: F.avg_pool3d(x, 3, 1, 1, count_include_pad=False))


def sampling() -> None:
    for mode, antialias in (("bicubic", False), ("bicubic", True), ("bilinear", True)):
        for corners in (False, True):
            options = {"mode": mode, "alignCorners": corners, "antialias": antialias}
            case("resize", [R(1, 3, 9, 1), [5, 4], options], channels_first(lambda x: F.interpolate(x, (5, 4), mode=mode, align_corners=corners, antialias=antialias)))
    settings = [("bilinear", "zeros", False), ("bilinear", "reflection", True), ("bicubic", "border", False), ("nearest", "reflection", False)]
    for mode, padding, corners in settings:
        options = {"mode": mode, "padding": padding, "alignCorners": corners}
        sample = lambda x, grid: F.grid_sample(x.movedim(-1, 1), grid, mode, padding, corners).movedim(1, -1)
        case("gridSample", [R(2, 3, 4, 2), R(2, 2, 3, 2, low=-1.5, high=1.5, grad=mode != "nearest"), options], sample)
    case("gridSample", [R(1, 2, 3, 2, 1), R(1, 2, 1, 2, 3, low=-1, high=1)], lambda x, grid: F.grid_sample(x.movedim(-1, 1), grid, align_corners=False).movedim(1, -1))


def spectra() -> None:
    for size in (8, 7):
        case("fft.rfft", [R(2, size)], lambda x: torch.view_as_real(torch.fft.rfft(x)))
        case("fft.irfft", [R(2, 5, 2), size], lambda x: torch.fft.irfft(torch.view_as_complex(x), size))
    stft = lambda *args, **options: torch.view_as_real(torch.stft(*args, **options, return_complex=True))
    case("fft.stft", [R(2, 13), {"size": 6, "hop": 4, "window": R(4)}], lambda x, window: stft(x, 6, 4, 4, window))
    case("fft.stft", [R(11), {"size": 8, "center": False}], lambda x: stft(x, 8, window=torch.ones(8, dtype=x.dtype), center=False))


def standardized(x: Tensor, axes: tuple[int, ...], eps: float = 1e-5) -> Tensor:
    """PyTorch's fused norms have no third derivative. tools/layer_fixtures.py records their values and gradients."""
    variance, mean = torch.var_mean(x, axes, correction=0, keepdim=True)
    return (x - mean) / (variance + eps).sqrt()


def norms() -> None:
    affine = {"weight": R(6), "bias": R(6)}
    case("layerNorm", [R(3, 19)], lambda x: standardized(x, (1,)))
    case("layerNorm", [R(2, 2, 6), {**affine, "eps": 0.1}], lambda x, weight, bias: standardized(x, (2,), 0.1) * weight + bias)
    case("rmsNorm", [R(3, 19), {"weight": R(19)}], lambda x, weight: F.rms_norm(x, (19,), weight, 1e-5))
    case("batchNorm", [R(2, 3, 6), {**affine, "training": True}], lambda x, weight, bias: standardized(x, (0, 1)) * weight + bias)
    statistics = {"runningMean": R(6), "runningVar": positive(6)}
    case("batchNorm", [R(5, 6), {**affine, **statistics}], lambda x, weight, bias, mean, variance: (x - mean) / (variance + 1e-5).sqrt() * weight + bias)
    case("groupNorm", [R(2, 5, 6), {"groups": 3, **affine}], lambda x, weight, bias: standardized(x.reshape(2, 5, 3, 2), (1, 3)).flatten(2) * weight + bias)


def rotate(x: Tensor, positions: Tensor, base: float, interleaved: bool) -> Tensor:
    half = x.shape[-1] // 2
    turn = torch.exp(1j * positions[..., None] * base ** (-torch.arange(half, dtype=torch.float64) / half))
    turned = (torch.complex(x[..., ::2], x[..., 1::2]) if interleaved else torch.complex(*x.chunk(2, -1))) * turn
    return torch.view_as_real(turned).flatten(-2) if interleaved else torch.cat([turned.real, turned.imag], -1)


def relative_bias(q: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    h, w = (len(rows) + 1) // 2, (len(columns) + 1) // 2
    cells = [(i, j) for i in range(h) for j in range(w)]
    table = torch.stack([torch.stack([rows[a - i + h - 1] + columns[b - j + w - 1] for a, b in cells]) for i, j in cells])
    return torch.einsum("nqc,qkc->nqk", q, table)


def attend_each_row(
    q: Tensor, k: Tensor, v: Tensor, lengths: list[int], window: int, causal: bool = True, softcap: float = 0
) -> Tensor:
    """Each row of the batch on its own keys, cut to its length."""
    rows = []
    for row, length in enumerate(lengths):
        keys, values = (x[row % len(x), :, :length] for x in (k, v))
        scores = q[row] @ keys.mT / math.sqrt(q.shape[3])
        scores = softcap * torch.tanh(scores / softcap) if softcap else scores
        behind = torch.arange(length - q.shape[2], length)[:, None] - torch.arange(length)
        seen = (behind.abs() < window) & ((behind >= 0) | (not causal))
        weights = scores.exp() * seen
        rows.append(weights / (weights.sum(-1, keepdim=True) + ~seen.any(-1, keepdim=True)) @ values)
    return torch.stack(rows)


def attention() -> None:
    attend = F.scaled_dot_product_attention
    qkv = [R(1, 2, 3, 5), R(1, 2, 7, 5), R(1, 2, 7, 5)]
    visible = torch.ones(3, 7, dtype=torch.bool).tril(4)
    case("attention", qkv, attend)
    case("attention", [*qkv, {"causal": True, "scale": 0.3}], lambda q, k, v: attend(q, k, v, visible, scale=0.3))
    case("attention", [*qkv, {"causal": True, "mask": ints(0, 2, 2, 1, 7, dtype="bool")}], lambda q, k, v, mask: attend(q, k, v, mask & visible))
    case("attention", [*qkv, {"mask": R(3, 7, grad=False)}], attend)
    case("attention", [*qkv, {"mask": R(3, 7), "causal": True}], lambda q, k, v, mask: attend(q, k, v, mask.masked_fill(~visible, -math.inf)))
    case("attention", [R(2, 4, 2, 3), R(2, 2, 3, 3), R(2, 2, 3, 3)], lambda q, k, v: attend(q, k, v, enable_gqa=True))
    case("attention", [*qkv[:2], R(1, 2, 7, 2)], attend)
    grouped = [R(2, 2, 3, 3), R(2, 1, 5, 3), R(2, 1, 5, 2)]
    shared = [grouped[0], R(1, 1, 5, 3), R(1, 1, 5, 2)]
    for inputs, options in (
        (grouped, {"lengths": [2, 5], "window": 2, "softcap": 1.5}),
        (shared, {"lengths": [4, 0], "window": 2, "causal": False}),
    ):
        case("attention", [*inputs, options], lambda q, k, v: attend_each_row(q, k, v, **options))
    case("rope", [R(2, 3, 6), ints(0, 30, 3)], lambda x, at: rotate(x, at, 10000, False))
    case("rope", [R(2, 2, 3, 4), positive(2, 3), {"base": 100, "interleaved": True}], lambda x, at: rotate(x, at[:, None], 100, True))
    case("relPosBias", [R(2, 6, 3), R(3, 3), R(5, 3)], relative_bias)


def losses() -> None:
    share = R(3, 5, low=0, high=1)
    for reduction in ("mean", "sum", "none"):
        options = {"reduction": reduction}
        for op, function in {"mse": F.mse_loss, "mae": F.l1_loss, "huber": F.huber_loss}.items():
            case(op, [R(3, 5), R(3, 5), options], lambda x, y: function(x, y, **options))
        case("binaryCrossEntropy", [R(3, 5, low=-7, high=7), share, options], lambda x, y: F.binary_cross_entropy_with_logits(x, y, **options))
        case("crossEntropy", [R(2, 3, 5), ints(0, 5, 2, 3), options], lambda x, y: F.cross_entropy(x.flatten(0, 1), y.flatten(), **options).reshape((2, 3) if reduction == "none" else ()))
        case("crossEntropy", [R(3, 5), share, options], lambda x, y: F.cross_entropy(x, y, **options))
    case("crossEntropy", [R(5), 3], lambda x: F.cross_entropy(x, torch.tensor(3)))
    case("huber", [R(11), R(11), {"delta": 0.5}], lambda x, y: F.huber_loss(x, y, delta=0.5))


def toolkit() -> None:
    for op in ("expm1", "trunc"):
        case(op, [R(19, low=-6, high=6)], getattr(torch, op))
    for op in ("log2", "log10"):
        case(op, [positive(19)], getattr(torch, op))
    case("isFinite", [R(3)], torch.isfinite)
    case("floorDiv", [R(3, 7, low=-7, high=7), R(7, low=0.5)], lambda a, b: torch.div(a, b, rounding_mode="floor"))
    case("floorDiv", [ints(-99, 99, 19), -7], lambda a: a // -7)
    case("zerosLike", [R(2, 3)], torch.zeros_like)
    case("onesLike", [ints(0, 5, 2)], torch.ones_like)
    case("fullLike", [R(2, 3), 1.5], lambda x: torch.full_like(x, 1.5))
    case("linspace", [-1.5, 2, 8], lambda: torch.linspace(-1.5, 2, 8))
    case("std", [R(3, 7, 2), [1, 2], {"keepDims": True}], lambda x: x.std((1, 2), keepdim=True))
    case("any", [ints(0, 2, 9, 2, dtype="bool"), 1], lambda x: x.any(1))
    case("all", [tied(3, 9), 0], lambda x: x.all(0))
    # PyTorch's quantile gives the gradient to any one of several ties, and Gabbro's follows a stable sort.
    case("median", [tied(3, 6), -1], lambda x: x.sort(stable=True).values[:, 2:4].mean(1))
    case("quantile", [R(3, 5, 2), [0, 0.3, 1], [0, 2], {"keepDims": True}], lambda x: x.transpose(0, 1).flatten(1).quantile(torch.tensor([0, 0.3, 1], dtype=x.dtype), 1).view(3, 1, 5, 1))
    case("normalize", [R(3, 5)], F.normalize)
    case("cosineSimilarity", [R(3, 1, 5), R(4, 5)], lambda a, b: F.cosine_similarity(a, b, -1))
    # PyTorch's own has no second derivative.
    for width, p in ((5, 2), (2, 3)):
        case("cdist", [R(2, 3, width), R(4, width), {"p": p}], lambda a, b: torch.linalg.vector_norm(a[..., None, :] - b, p, -1))
    case("sort", [tied(3, 11)], lambda x: x.sort(stable=True))
    case("argSort", [tied(11, 2), {"axis": 0, "descending": True}], lambda x: x.argsort(dim=0, descending=True, stable=True))
    case("flatten", [R(2, 3, 4, 2), 1, -2], lambda x: x.flatten(1, -2))
    case("roll", [R(3, 5), [1, -7], [0, -1]], lambda x: x.roll((1, -7), (0, -1)))
    case("diag", [R(3), -1], lambda x: x.diag(-1))
    case("diag", [R(3, 5), 1], lambda x: x.diag(1))
    case("einsum", ["ab,cd,bc,d->a", R(3, 4), R(5, 2), R(4, 5), R(2)], lambda *xs: torch.einsum("ab,cd,bc,d->a", *xs))
    case("crossEntropy", [R(9, 3), ints(0, 3, 9), {"labelSmoothing": 0.2, "ignoreIndex": 1}], lambda x, y: F.cross_entropy(x, y, label_smoothing=0.2, ignore_index=1))
    case("klDiv", [R(3, 5), positive(3, 5), {"reduction": "batchMean"}], lambda x, y: F.kl_div(x, y, reduction="batchmean"))
    case("ctc", [R(1, 4, 3), [[1, 2]]], lambda x: ctc_by_paths(x[0], [1, 2]) / 2)


def ctc_by_paths(logits: Tensor, target: list[int]) -> Tensor:
    """By its definition, since PyTorch's own has no second derivative."""
    chances, steps = logits.softmax(-1), range(len(logits))
    paths = itertools.product(range(logits.shape[1]), repeat=len(logits))
    aligned = [path for path in paths if [label for label, _ in itertools.groupby(path) if label] == target]
    return -sum(math.prod(chances[step, path[step]] for step in steps) for path in aligned).log()


def edges() -> None:
    """Ties, zeros, NaN, infinities, empty axes and rarer options, with their first derivatives alone."""
    edge, nan, inf = functools.partial(case, edge=True), math.nan, math.inf
    odd = [nan, inf, -inf, 0, 1, -1, 2**-20, -2.5, 8, 1000]
    for op in "asin acos atan asinh acosh atanh log2 log10 reciprocal trunc isInf isFinite".split():
        edge(op, [given(odd, grad=False)], getattr(torch, op.lower()))
    for op in ("tan", "sinh", "cosh", "expm1"):
        edge(op, [given(odd[:-1], grad=False)], getattr(torch, op))
    for op in ("hardSigmoid", "hardSwish", "mish"):
        edge(op, [given([-30, -2.5, 0, 2.5, 30, 100])], getattr(F, op.lower()))
    column, row = given([[x] for x in (nan, inf, 0, 1, -1, 7.5, -7.5)], grad=False), given([nan, inf, -inf, 0, 2.5, -2], grad=False)
    for op, function in {"mod": torch.remainder, "floorDiv": torch.floor_divide, "atan2": torch.atan2}.items():
        edge(op, [column, row], function)
    edge("floorDiv", [ints(-99, 99, 19, dtype="i64"), ints(1, 9, 19)], torch.floor_divide)
    for count in (0, 1, 2):
        edge("linspace", [3, -1, count], lambda: torch.linspace(3, -1, count))

    rows = given([[2, 0, 3, -1], [0, 5, 0, 2], [1, 1, 1, 1], [0, 0, 0, 0]])
    wild = given([[1, nan, -inf, nan, inf, -0.0, 0, 1], [4, 2, 2, 4, 2, -3, 0, 2]])
    for op, function in {"prod": torch.prod, "cumprod": torch.cumprod, "std": torch.std, "any": torch.any, "all": torch.all}.items():
        edge(op, [rows, 1], lambda x: function(x, 1))
        edge(op, [given([[nan, 1, 2]], grad=False), 1], lambda x: function(x, 1))
        for axis in (0, 1):
            edge(op, [R(3, 0, grad=False), axis], lambda x: function(x, axis))
    edge("cumprod", [ints(-3, 4, 70, 2, dtype="i64"), 0], lambda x: x.cumprod(0))
    for p in (1, 2, 3):
        edge("norm", [rows, 1, {"p": p}], lambda x: torch.linalg.vector_norm(x, p, 1))
    edge("median", [dataclasses.replace(wild, grad=False), 1], lambda x: x.quantile(0.5, 1))
    edge("median", [ints(0, 9, 3, 4)], lambda x: x.double().quantile(0.5))
    edge("median", [R(0, 3), 1], lambda x: x.sum(1))
    edge("quantile", [R(4, 3), 0.4, 0], lambda x: x.quantile(0.4, 0))
    edge("normalize", [rows, {"axis": 0, "p": 1}], lambda x: F.normalize(x, 1, 0))
    edge("normalize", [rows, {"eps": 3}], lambda x: F.normalize(x, eps=3))
    edge("cosineSimilarity", [given([[0, 0], [3, 4]], grad=False), R(2, 2)], F.cosine_similarity)
    edge("cosineSimilarity", [R(3, 2), R(1, 2), {"axis": 0}], lambda a, b: F.cosine_similarity(a, b, 0))
    edge("cdist", [rows, rows], torch.cdist)
    edge("cdist", [rows, R(2, 4), {"p": 1}], lambda a, b: torch.cdist(a, b, 1))
    for a, b in (((0, 3), (2, 3)), ((2, 0), (3, 0))):
        edge("cdist", [R(*a, grad=False), R(*b, grad=False)], torch.cdist)

    for descending in (False, True):
        edge("sort", [wild, {"descending": descending}], lambda x: x.sort(descending=descending, stable=True))
    edge("sort", [ints(0, 2, 9, dtype="bool")], lambda x: x.sort(stable=True))
    edge("sort", [R(2, 0)], lambda x: x.sort(stable=True))
    for side in ("left", "right"):
        search = lambda a, b: torch.searchsorted(a, b, side=side)
        edge("searchSorted", [given([-inf, 0, 0, 1, 1, 1, 8]), given(odd), {"side": side}], search)
        edge("searchSorted", [given([[0, 1, 1], [-1, -1, 2]], "i32"), tied(2, 9), {"side": side}], search)
    edge("searchSorted", [R(0), R(3)], torch.searchsorted)
    for mode, name in {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}.items():
        places = torch.from_numpy(numpy.pad(numpy.arange(3), (7, 4), name))
        edge("pad", [R(3), [[7, 4]], {"mode": mode}], lambda x: x[places])
    edge("repeat", [R(2, 3), 5, 1], lambda x: x.repeat_interleave(5, 1))
    edge("flatten", [R()], torch.flatten)
    edge("flatten", [R(2, 0, 3), 1], lambda x: x.flatten(1))
    edge("roll", [R(2, 3), 4], lambda x: x.roll(4))
    edge("roll", [R(2, 0), 1, 1], lambda x: x.roll(1, 1))
    edge("diag", [R(2, 3), 5], lambda x: x.diag(5))
    edge("diag", [R(0), 2], lambda x: x.diag(2))
    for reduce in ("max", "min"):
        for source in (given([nan, 2, -inf, inf], grad=False), ints(-9, 9, 4, dtype="i64")):
            base = Random((3,), dtype=source.dtype, whole=True, grad=False)
            edge("scatter", [base, given([0, 0, 2, 2], "i32"), source, 0, {"reduce": reduce}], lambda x, at, sent: x.scatter_reduce(0, at, sent, f"a{reduce}"))
    for equation, shapes in {"ij,ij->i": [(2, 3)] * 2, "i,j": [(2,), (3,)], "ij,jk": [(2, 0), (0, 3)], ",i,ii": [(), (2,), (2, 2)]}.items():
        edge("einsum", [equation, *(R(*shape) for shape in shapes)], lambda *xs: torch.einsum(equation, *xs))

    for reduction in ("mean", "sum", "none"):
        for smoothing in (0, 0.3):
            options = {"reduction": reduction, "labelSmoothing": smoothing}
            loss = lambda x, y: F.cross_entropy(x, y, reduction=reduction, label_smoothing=smoothing)
            edge("crossEntropy", [R(4, 3), given([2, -100, 0, -100], "i64"), options], loss)
        edge("crossEntropy", [R(4, 3), R(4, 3, low=0, high=1), options], loss)
        edge("klDiv", [R(2, 2), given([[0, 1], [0.25, 0.75]], grad=False), {"reduction": reduction}], lambda x, y: F.kl_div(x, y, reduction=reduction))
        lengths = {"inputLengths": [7, 5, 3, 1], "targetLengths": [3, 2, 0, 1]}
        targets = given([[2, 2, 1], [3, 1, -1], [9, 9, 9], [1, 0, 0]], "i32")
        edge("ctc", [R(4, 7, 4), targets, {**lengths, "reduction": reduction}], lambda x, y: ctc(x, y, *lengths.values(), reduction=reduction))
    edge("crossEntropy", [R(2, 3), given([-100, -100], "i32")], F.cross_entropy)
    edge("ctc", [R(2, 3, 3), [[0, 0, 1], [1, 0, 1]], {"blank": 2, "zeroInfinity": True}], lambda x: ctc(x, torch.tensor([[0, 0, 1], [1, 0, 1]]), [3, 3], [3, 3], 2, zero_infinity=True))
    edge("ctc", [R(1, 2, 3, grad=False), [[1, 1]]], lambda x: ctc(x, torch.tensor([[1, 1]]), [2], [2]))
    edge("ctc", [R(1, 24, 3), ints(1, 3, 1, 9)], lambda x, y: ctc(x, y, [24], [9]))


def linear_algebra() -> None:
    la = torch.linalg

    def graded(*shape: int, symmetric: bool = False) -> Given:
        """Well conditioned, with singular values far apart. Unless symmetric, it needs pivoting."""
        x = numbers(7, R(*shape, low=-0.5, high=0.5))
        x.diagonal(0, -2, -1).add_(2 + 1.5 * torch.arange(min(shape[-2:])))
        return given((x.tril() + x.tril(-1).mT if symmetric else x.flip(-2)).tolist())

    def signs(rows: Tensor) -> Tensor:
        return rows.gather(-1, rows.abs().argmax(-1, keepdim=True)).sign().detach()

    def eigh(a: Tensor) -> tuple[Tensor, ...]:
        values, vectors = la.eigh(a)
        return values, vectors * signs(vectors.mT).mT

    def svd(a: Tensor) -> tuple[Tensor, ...]:
        u, s, vh = la.svd(a, full_matrices=False)
        return u * signs(vh).mT, s, vh * signs(vh)

    def pca(x: Tensor, k: int) -> tuple[Tensor, ...]:
        _, s, vh = svd(x - x.mean(-2, keepdim=True))
        return vh[..., :k, :], s[..., :k] ** 2 / (x.shape[-2] - 1), x.mean(-2)

    edge = functools.partial(case, edge=True)
    case("linalg.solve", [graded(2, 3, 3), R(2, 3, 2)], la.solve)
    for a, b in (((3, 3), (3,)), ((2, 3, 3), (2, 3)), ((3, 3), (2, 3, 4)), ((2, 1, 3, 3), (4, 3, 1)), ((2, 3, 3), (3,))):
        edge("linalg.solve", [graded(*a), R(*b)], la.solve)
    case("linalg.inv", [graded(2, 3, 3)], la.inv)
    case("linalg.det", [given([[[0.5, 1], [-1, 0.25]], [[1.5, 0.25], [0.5, -0.5]]])], la.det)
    edge("linalg.det", [graded(5, 5)], la.det)
    case("linalg.cholesky", [graded(2, 3, 3, symmetric=True)], la.cholesky)
    case("linalg.eigh", [graded(2, 3, 3, symmetric=True)], eigh)
    for shape, add in (((2, 4, 3), case), ((2, 4), case), ((3, 3), edge), ((1, 1), edge), ((3, 1), edge)):
        add("linalg.qr", [graded(*shape)], la.qr)
        add("linalg.svd", [graded(*shape)], svd)
        add("linalg.lstsq", [graded(*shape), R(*shape[:-1], 2)], lambda a, b: la.pinv(a) @ b)
    edge("linalg.lstsq", [given([[1, 2], [2, 4], [-1, -2]]), R(3)], lambda a, b: la.pinv(a) @ b)
    edge("linalg.lstsq", [given([[1, 2, 0], [2, 4, 0]]), R(2)], lambda a, b: la.pinv(a) @ b)
    case("linalg.pca", [graded(5, 3), 2], lambda x: pca(x, 2))
    edge("linalg.pca", [graded(2, 3, 5), 1], lambda x: pca(x, 1))
    for shape in ((0, 0), (0, 2, 2)):
        for name in ("inv", "det", "cholesky", "qr", "eigh"):
            edge(f"linalg.{name}", [R(*shape, grad=False)], getattr(la, name))
    edge("linalg.svd", [R(3, 0, grad=False)], lambda a: la.svd(a, full_matrices=False))
    edge("linalg.lstsq", [R(0, 2, grad=False), R(0, 3, grad=False)], lambda a, b: la.pinv(a) @ b)


def ctc(logits: Tensor, *args: Any, **options: Any) -> Tensor:
    return F.ctc_loss(logits.log_softmax(-1).transpose(0, 1), *args, **options)


def optimizers() -> list[str]:
    """Six steps on sum(weight^2 * stiffness), with the learning rate halved after three."""
    rules = [
        ("sgd", {"lr": 0.1}, torch.optim.SGD),
        ("sgd", {"lr": 0.1, "momentum": 0.9, "weightDecay": 0.1}, torch.optim.SGD),
        ("sgd", {"lr": 0.1, "momentum": 0.5, "nesterov": True}, torch.optim.SGD),
        ("adam", {}, torch.optim.Adam),
        ("adam", {"lr": 0.1, "betas": [0.8, 0.9], "eps": 0.01, "weightDecay": 0.1}, torch.optim.Adam),
        ("adam", {"lr": 0.1, "betas": [0.0, 0.0]}, torch.optim.Adam),
        ("adamw", {"lr": 0.1}, torch.optim.AdamW),
        ("rmsprop", {}, torch.optim.RMSprop),
        ("rmsprop", {"lr": 0.1, "alpha": 0.5, "eps": 0.01, "weightDecay": 0.2}, torch.optim.RMSprop),
    ]
    records = []
    for name, options, rule in rules:
        start, stiffness = numbers(0, R(11)), numbers(1, positive(11))
        weight = start.clone().requires_grad_()
        optimizer = rule([weight], **{key.replace("Decay", "_decay"): value for key, value in options.items()})
        for step in range(6):
            optimizer.param_groups[0]["lr"] /= 2 if step == 3 else 1
            optimizer.zero_grad()
            (weight**2 * stiffness).sum().backward()
            optimizer.step()
        records.append(json.dumps({"name": name, "options": options, "start": start.tolist(), "stiffness": stiffness.tolist(), "end": weight.tolist()}))
    return records


if __name__ == "__main__":
    for family in (elementwise, functions, reductions, movement, products, windows, volumes, sampling, spectra, norms, attention, losses, toolkit, edges, linear_algebra):
        # PyTorch's fused attention has no second derivative.
        with sdpa_kernel(SDPBackend.MATH):
            family()
    folder = Path(__file__).parent.parent / "tests" / "fixtures"
    (folder / "ops.jsonl").write_text("\n".join(lines) + "\n")
    (folder / "optimizers.jsonl").write_text("\n".join(optimizers()) + "\n")
