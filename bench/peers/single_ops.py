"""PyTorch's side of the sweep of single ops: a case's inputs, and the twins that take more than an expression."""

import functools
import math
import os
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
HAS_PRODUCTS = {"f16": torch.ops.mkldnn._is_mkldnn_fp16_supported, "bf16": torch.ops.mkldnn._is_mkldnn_bf16_supported}
LACKING = object()
FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


def by_experts(x: Tensor, experts: Tensor, ids: Tensor) -> Tensor:
    result = x.new_zeros(*ids.shape, experts.shape[2])
    for index, expert in enumerate(experts.unbind()):
        token, slot = torch.where(ids == index)
        result[token, slot] = x[token] @ expert
    return result


def relative_bias(q: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    def table(offsets: Tensor) -> Tensor:
        size = (len(offsets) + 1) // 2
        places = torch.arange(size, device=q.device)
        return offsets[places - places[:, None] + size - 1]

    down, across = table(rows), table(columns)
    cells = q.unflatten(1, (len(down), len(across)))
    parts = torch.einsum("nijc,iac->nija", cells, down), torch.einsum("nijc,jbc->nijb", cells, across)
    return (parts[0][..., None] + parts[1][..., None, :]).flatten(1, 2).flatten(2)


def rope(x: Tensor, positions: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    angles = positions[:, None] * (torch.arange(half, device=x.device) * (-math.log(10_000) / half)).exp()
    cosines, sines, (first, second) = angles.cos().to(x.dtype), angles.sin().to(x.dtype), x.chunk(2, -1)
    return torch.cat([first * cosines - second * sines, first * sines + second * cosines], -1)


def decay(entries: Tensor, carry: Tensor) -> Tensor:
    return torch.stack([carry := (carry * 0.5 + entry).tanh() for entry in entries.unbind()])


def self_attention(x: Tensor, w: list[Tensor]) -> Tensor:
    q, k, v = (F.linear(x, *w[i : i + 2]).unflatten(2, (4, -1)).transpose(1, 2) for i in (0, 2, 4))
    return F.linear(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2), *w[6:8])


def block(x: Tensor, w: list[Tensor]) -> Tensor:
    x = x + self_attention(F.layer_norm(x, x.shape[2:], *w[:2]), w[2:10])
    return x + F.linear(F.gelu(F.linear(F.layer_norm(x, x.shape[2:], *w[10:12]), *w[12:14])), *w[14:])


def recurrent(kind: type[torch.nn.RNNBase], w: list[Tensor], **options: bool) -> torch.nn.RNNBase:
    """A module, so that cuDNN has its weights in one block. They take the place of those in `w`."""
    module = kind(w[0].shape[1], w[1].shape[1], batch_first=True, device=w[0].device, dtype=w[0].dtype, **options)
    for at, (kernel, recurrent_kernel, bias, second_bias) in zip((0, 3), module.all_weights):
        biases = w[at + 2] if w[at + 2].dim() == 2 else (w[at + 2], torch.zeros_like(bias))
        for own, value in zip((kernel, recurrent_kernel, bias, second_bias), (*w[at : at + 2], *biases)):
            own.requires_grad_(w[at].requires_grad).data.copy_(value)
        w[at : at + 3] = kernel, recurrent_kernel, bias
    return module


def factors(images: Tensor, low: float, high: float) -> Tensor:
    return images.new_empty(len(images), 1, 1, 1).uniform_(low, high)


def random_flip(images: Tensor) -> Tensor:
    return torch.where(factors(images, 0, 1) < 0.5, images.flip(3), images)


def random_crop(images: Tensor, padding: int) -> Tensor:
    side, corners = images.shape[2], torch.randint(0, 2 * padding + 1, (len(images), 2)).tolist()
    padded = F.pad(images, (padding,) * 4).unbind()
    return torch.stack([each[:, top : top + side, left : left + side] for each, (top, left) in zip(padded, corners)])


def random_rotation(images: Tensor) -> Tensor:
    angles = factors(images, -0.6, 0.6).flatten()
    cosines, sines, zeros = angles.cos(), angles.sin(), torch.zeros_like(angles)
    maps = torch.stack([cosines, -sines, zeros, sines, cosines, zeros], 1).view(-1, 2, 3)
    return F.grid_sample(images, F.affine_grid(maps, images.shape, False), "bilinear", "reflection", False)


def random_color(images: Tensor) -> Tensor:
    def grey(x: Tensor) -> Tensor:
        return 0.299 * x[:, :1] + 0.587 * x[:, 1:2] + 0.114 * x[:, 2:]

    images = (images * factors(images, 0.8, 1.2)).clamp(0, 1)
    images = torch.lerp(grey(images).mean((2, 3), True), images, factors(images, 0.8, 1.2)).clamp(0, 1)
    return torch.lerp(grey(images), images, factors(images, 0.8, 1.2)).clamp(0, 1)


def quantize(x: Tensor) -> Tensor:
    blocks = x.reshape(-1, 32).float()
    return (blocks * (127 / blocks.abs().amax(1, True))).round().to(torch.int8)


def to_host(x: Tensor) -> np.ndarray:
    return x.to("cpu", torch.float32, copy=True, memory_format=torch.contiguous_format).numpy()


def save_durably(x: Tensor, path: str) -> None:
    """As Gabbro saves: whole on the disk before it takes the old file's place."""
    save_file({"x": x.contiguous()}, f"{path}.new")
    with open(f"{path}.new", "rb") as file:
        os.fsync(file)
    os.replace(f"{path}.new", path)


def read_images(folder: str, pixels: Tensor, side: int) -> Tensor:
    batch = []
    for name in os.listdir(folder):
        with open(f"{folder}/{name}", "rb") as file:
            file.read()
        batch.append(F.interpolate(pixels, side, mode="bilinear", antialias=True))
    return torch.cat(batch)


@functools.cache
def drawn(file: str, device: str) -> Tensor:
    value = load_file(file)["value"].to(device, copy=True)
    return value.long() if value.dtype == torch.int32 else value


def viewed(x: Tensor, view: str) -> Tensor:
    """The twins of `views` in ops/inputs.ts."""
    if view == "dense" or x.dim() == 0:
        return x.clone()
    if view == "sliced":
        return F.pad(x, (1, 2))[..., 1:-2]
    if x.dim() == 1:
        return x.repeat_interleave(2)[::2]
    place = 1 if x.dim() > 2 else 0
    return x.movedim(-1, place).contiguous().movedim(place, -1)


def in_layout(x: Tensor, layout: str | None) -> Tensor:
    if layout == "kernel":
        return x.movedim((-1, -2), (0, 1)).clone(memory_format=FORMATS.get(x.dim(), torch.contiguous_format))
    return x.movedim(-1, 1) if layout == "channels" else x


def sampled(result: Any, layout: str | None, count: int) -> list[float]:
    if result is None:
        return []
    x = torch.as_tensor(result).detach()
    if layout == "kernel":
        x = x.movedim((0, 1), (-1, -2))
    elif layout == "channels" and x.dim() > 2:
        x = x.movedim(1, -1)
    return x.flatten()[:: math.ceil(x.numel() / count) | 1].float().nan_to_num(0, 0, 0).tolist()


def attempt(call: Callable, dtype: torch.dtype) -> Any:
    """PyTorch lacks some gradients, and some ops in 16 bits or on a GPU."""
    try:
        return call()
    except RuntimeError as error:
        if "CUDA error" in str(error):  # Nothing works after one, so the sweep starts another process.
            raise SystemExit(str(error).splitlines()[0]) from error
        if dtype != torch.float32 or "not implemented" in str(error):
            return LACKING
        raise


def prepare(request: dict, device: str) -> tuple[dict[str, Callable], dict[str, dict]]:
    dtype, is_backward, count = DTYPES[request["dtype"]], request["pass"] == "backward", request["checkedElements"]
    if device == "cpu" and request.get("needsProducts") and not HAS_PRODUCTS.get(request["dtype"], lambda: True)():
        return {}, {}
    if device == "cpu" and dtype != torch.float32 and re.search("grid_sample|random_rotation", request["python"]):
        return {}, {}  # It reads out of bounds, and the process dies.
    warnings.simplefilter("ignore")
    names: dict[str, Any] = {**globals(), "n": request["n"], "dtype": dtype, "device": device, "w": []}
    names["folder"] = request["folder"]
    for index, each in enumerate(request["inputs"]):
        x = drawn(each["file"], device)
        x = viewed(x.to(dtype) if x.is_floating_point() else x, request["view"] if index == 0 else "dense")
        names[each["name"]] = in_layout(x, each.get("layout")).requires_grad_(is_backward and x.is_floating_point())
    saved = load_file(f"{request['folder']}/weights") if request["weights"] else {}
    for each in request["weights"]:
        each["layout"] = "kernel" if each["name"].lower().endswith("kernel") else None
        weight = in_layout(saved[each["name"]].to(device, dtype, copy=True), each["layout"])
        names["w"].append(weight.requires_grad_(is_backward and each["learns"]))
    exec(request["setup"], names)
    forward = eval(f"lambda: {request['python']}", names)
    output = attempt(forward, dtype)
    if output is LACKING:
        return {}, {}
    layout = "channels" if any(each.get("layout") == "channels" for each in request["inputs"]) else None
    if not is_backward:
        return {"": forward}, {"": {"check": sampled(output, layout, count)}}
    if not output.requires_grad:
        return {}, {}

    given = [(names[each["name"]], each) for each in request["inputs"]] + list(zip(names["w"], request["weights"]))
    leaves, layouts = zip(*[(x, each.get("layout")) for x, each in given if x.requires_grad])
    layout = layout if output.dim() > 2 else None
    shape = output.movedim(1, -1).shape if layout else output.shape
    seed = in_layout(((torch.arange(output.numel(), device=device) % 7 - 2) / 4).to(output.dtype).view(shape), layout)
    learns = any(each["learns"] for each in request["weights"])

    def backward() -> tuple[Tensor, ...]:
        if learns:
            return torch.autograd.grad((forward() * seed).sum(), leaves)
        return torch.autograd.grad(forward(), leaves, seed, materialize_grads=True)

    gradients = attempt(backward, dtype)
    if gradients is LACKING:
        return {}, {}
    check = [value for x, layout in zip(gradients, layouts) for value in sampled(x, layout, count)]
    return {"": backward}, {"": {"check": check}}
