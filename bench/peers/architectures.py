"""The twins of the networks in bench/workloads/architectures.ts, whose weights give their widths."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Tensors = dict[str, Tensor]
Settings = dict[str, Any]


def dense(t: Tensors, name: str, x: Tensor) -> Tensor:
    return F.linear(x, t[f"{name}.kernel"], t.get(f"{name}.bias"))


def layer_norm(t: Tensors, name: str, x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], t[f"{name}.weight"], t[f"{name}.bias"])


def conv(t: Tensors, name: str, x: Tensor, stride: int = 1, bias: bool = False, pads: bool = True) -> Tensor:
    kernel = t[f"{name}.kernel"]
    padding, groups = kernel.shape[-1] // 2 if pads else 0, x.shape[1] // kernel.shape[1]
    return F.conv2d(x, kernel, t[f"{name}.bias"] if bias else None, stride, padding, groups=groups)


def conv_norm(t: Tensors, name: str, x: Tensor, stride: int = 1) -> Tensor:
    parts = [t[f"{name}.{part}"] for part in ("mean", "variance", "weight", "bias")]
    return F.batch_norm(conv(t, name, x, stride), *parts, training=True)


def transformer_block(t: Tensors, block: int, x: Tensor, heads: int, causal: bool) -> Tensor:
    parts = dense(t, f"{block}.qkv", layer_norm(t, f"{block}.norm1", x)).chunk(3, -1)
    q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    attended = F.scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2).flatten(2)
    x = x + dense(t, f"{block}.merge", attended)
    return x + dense(t, f"{block}.down", F.gelu(dense(t, f"{block}.up", layer_norm(t, f"{block}.norm2", x))))


def mobilenet(t: Tensors, _: Settings) -> Tensor:
    x = F.hardswish(conv_norm(t, "stem", t["x"], 2))
    for block, stride in enumerate([1, 2, 1, 2, 1, 2, 1, 1, 2, 1]):
        h = F.hardswish(conv_norm(t, f"{block}.expand", x))
        h = F.hardswish(conv_norm(t, f"{block}.depthwise", h, stride))
        if block >= 3:
            squeezed = dense(t, f"{block}.squeeze", h.mean((2, 3))).relu_()
            h = h * dense(t, f"{block}.excite", squeezed).sigmoid()[:, :, None, None]
        h = conv_norm(t, f"{block}.project", h)
        x = x + h if h.shape == x.shape else h
    return dense(t, "head", F.hardswish(conv_norm(t, "last", x)).mean((2, 3)))


def unet(t: Tensors, _: Settings) -> Tensor:
    def block(prefix: str, x: Tensor) -> Tensor:
        for name in (f"{prefix}.first", f"{prefix}.second"):
            x = F.silu(F.group_norm(conv(t, name, x), 8, t[f"{name}.weight"], t[f"{name}.bias"]))
        return x

    def level(x: Tensor, width: int) -> Tensor:
        skip = block(f"{width}.down", x)
        if width == 128:
            return skip
        below = F.interpolate(level(F.max_pool2d(skip, 2), 2 * width), skip.shape[2:], mode="nearest")
        return block(f"{width}.up", torch.cat([skip, below], 1))

    return conv(t, "head", level(t["x"], 32), bias=True).permute(0, 2, 3, 1)


def vit(t: Tensors, _: Settings) -> Tensor:
    patches = conv(t, "patches", t["x"], 8, bias=True, pads=False).permute(0, 2, 3, 1).flatten(1, 2)
    x = torch.cat([t["class"].expand(len(patches), 1, -1), patches], 1) + t["positions"]
    for block in range(6):
        x = transformer_block(t, block, x, 3, causal=False)
    return dense(t, "head", layer_norm(t, "final", x[:, 0]))


def convnext(t: Tensors, _: Settings) -> Tensor:
    def last(x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1)

    def first(x: Tensor) -> Tensor:
        return x.permute(0, 3, 1, 2)

    x = last(t["x"])
    for width, stride in ((48, 4), (96, 2), (192, 2)):
        x = layer_norm(t, f"{width}.norm", last(conv(t, f"{width}.down", first(x), stride, bias=True, pads=False)))
        for name in (f"{width}.0", f"{width}.1"):
            mixed = layer_norm(t, f"{name}.norm", last(conv(t, f"{name}.depthwise", first(x), bias=True)))
            x = x + dense(t, f"{name}.project", F.gelu(dense(t, f"{name}.expand", mixed))) * t[f"{name}.scale"]
    return dense(t, "head", layer_norm(t, "final", x.mean((1, 2))))


def wavenet(t: Tensors, _: Settings) -> Tensor:
    """Channels first, as PyTorch's one-dimensional convolutions are."""

    def pointwise(name: str, x: Tensor) -> Tensor:
        return F.conv1d(x, t[f"{name}.kernel"][:, :, None], t[f"{name}.bias"])

    x, skips = pointwise("input", t["x"].transpose(1, 2)), None
    for block in range(10):
        weights = t[f"{block}.gate.kernel"], t[f"{block}.gate.bias"]
        tone, gate = F.conv1d(F.pad(x, (2**block, 0)), *weights, dilation=2**block).chunk(2, 1)
        h = tone.tanh() * gate.sigmoid()
        skip = pointwise(f"{block}.skip", h)
        if block < 9:
            x = x + pointwise(f"{block}.residual", h)
        skips = skip if skips is None else skips + skip
    return dense(t, "head", skips.relu_().transpose(1, 2))


ARCHITECTURES = (mobilenet, unet, vit, convnext, wavenet)
