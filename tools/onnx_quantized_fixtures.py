"""python tools/onnx_quantized_fixtures.py

Records what onnxruntime gives for quantised operators, in tests/fixtures/onnx_quantized.jsonl. Run it on a CPU with
VNNI or on Arm: on others, onnxruntime's products of unsigned and signed bytes saturate.
"""

import itertools

import ml_dtypes
import numpy as np
from onnx_fixtures import floats, ints, one, random, whole, write
from onnx_fused_fixtures import case, flags, i32

u8, i8 = np.uint8, np.int8
PAIRS = [(u8, u8), (u8, i8), (i8, i8)]


def scales(*shape, about=0.02):
    return one(random.uniform(0.5, 1.5, shape) * about)


def zeros(type, *shape):
    return one(random.integers(-20, 20, shape) + (128 if type is u8 else 0), type)


def quantizer(name, type, *shape, about=0.02):
    """A scale and a zero point, whose names end in s and z."""
    return {f"{name}s": scales(*shape, about=about), f"{name}z": zeros(type, *shape)}


def named(*types):
    return " by ".join(np.dtype(type).name for type in types)


def product_cases(m=3, k=7, n=5):
    for left, right in PAIRS:
        stored = {"w": whole(right, k, n), "t": whole(right, n, k), "c": i32(*random.integers(-999, 999, n))}
        stored |= quantizer("a", left) | quantizer("w", right, n) | quantizer("u", right) | {"b": floats(n)}
        stored |= quantizer("o", left, about=0.03 * k**0.5) | {"stack": whole(right, 2, k, 1)}
        yield case(
            f"products of {named(left, right)}",
            """y1 = MatMulInteger(a, w, az, wz) y2 = QLinearMatMul(a, as, az, w, ws, wz, os, oz)
            y3 = QLinearMatMul(a, as, az, stack, us, uz, os, oz)
            y4 = ms.QGemm<transB=1, alpha=0.5>(a, as, az, t, ws, wz, c, os, oz)
            f = Transpose(a) y5 = ms.QGemm<transA=1>(f, as, az, w, us, uz, c)
            y6 = ms.MatMulIntegerToFloat(a, w, as, ws, az, wz, b) y7 = ms.MatMulIntegerToFloat(a, w, ws, as)""",
            {"a": whole(left, m, k)},
            stored,
        )
    for type in (u8, i8):
        yield case(
            f"floats that are quantised as they come, by {named(type)}",
            """y1 = ms.DynamicQuantizeMatMul(x, w, ws, wz, b) y2 = ms.DynamicQuantizeMatMul(x, w, us)
            y3, y4, y5 = DynamicQuantizeLinear(x)""",
            {"x": one(random.normal(size=(m, 1, k)).round(3))},
            {"w": whole(type, k, n), "b": floats(n), "us": scales()} | quantizer("w", type, n),
        )


def recurrent_cases(steps=3, batch=2, width=3, hidden=2):
    for type, columns in [(u8, []), (i8, [4 * hidden])]:
        stored = {"w": whole(type, 2, width, 4 * hidden), "r": whole(type, 2, hidden, 4 * hidden)}
        stored |= {f"{name}s": scales(2, *columns, about=0.01) for name in "wr"} | {"b": floats(2, 8 * hidden) / 2}
        stored |= {f"{name}z": zeros(type, 2, *columns) * (type is u8) for name in "wr"}
        node = f'ms.DynamicQuantizeLSTM<hidden_size={hidden}, direction="bidirectional">'
        inputs = {"x": floats(steps, batch, width), "h": floats(2, batch, hidden) / 2}
        body = f"y1, y2, y3 = {node}(x, w, r, b, , h, h, , ws, wz, rs, rz)"
        yield case(f"DynamicQuantizeLSTM of {named(type)}", body, inputs, stored)


def window_cases(channels=3, height=4, width=3):
    for left, right in PAIRS:
        stored = {"w": whole(right, 3, channels, 2, 2), "d": whole(right, channels, 1, 3, 3), "c": i32(500, -900, 7)}
        stored |= quantizer("x", left) | quantizer("o", left, about=0.06 * channels**0.5) | quantizer("u", right)
        stored |= {"ws": scales(3), "ds": scales(channels), "line": ints(1, channels, -1), "row": ints(3, channels, 4)}
        yield case(
            f"convolutions of {named(left, right)}",
            f"""y1 = QLinearConv<pads=[1,0,0,1], strides=[2,1], dilations=[1,2]>(x, xs, xz, w, ws, uz, os, oz, c)
            y2 = QLinearConv<group={channels}, auto_pad="SAME_UPPER", strides=[2,2]>(x, xs, xz, d, ds, uz, os, oz)
            t = Transpose<perm=[0,2,3,1]>(x) y3 = ms.QLinearConv<channels_last=1>(t, xs, xz, w, us, uz, os, oz, c)
            l = Reshape(x, line) r = Reshape(w, row) y4 = QLinearConv<strides=[3]>(l, xs, xz, r, ws, uz, os, oz)
            y5 = ConvInteger<pads=[0,1,0,0], strides=[2,2]>(x, w, xz, uz)""",
            {"x": whole(left, 1, channels, height, width)},
            stored,
        )
    for type in (u8, i8):
        yield case(
            f"pools of {named(type)}",
            """y1 = ms.QLinearAveragePool<kernel_shape=[2,2], strides=[2,2], pads=[1,0,1,1]>(x, xs, xz, os, oz)
            y2 = ms.QLinearAveragePool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,0], count_include_pad=1,
                channels_last=1>(x, xs, xz, os, oz)
            y3 = ms.QLinearAveragePool<kernel_shape=[3,2], strides=[2,2], ceil_mode=1>(x, xs, xz, os, oz)
            y4 = ms.QLinearGlobalAveragePool(x, xs, xz, os, oz)
            y5 = ms.QLinearGlobalAveragePool<channels_last=1>(x, xs, xz, os, oz)
            y6 = ms.NhwcMaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,0,0,1]>(x)
            y7 = ms.QLinearAveragePool<kernel_shape=[3,2], strides=[2,2], ceil_mode=1, count_include_pad=1>(
                x, xs, xz, os, oz)""",
            {"x": whole(type, 1, channels, height, width)},
            quantizer("x", type) | quantizer("o", type, about=0.015),
        )


def pointwise_cases(n=5):
    for type in (u8, i8):
        inputs = {"a": whole(type, 2, 1, n), "b": whole(type, n)}
        stored = quantizer("a", type) | quantizer("b", type) | quantizer("o", type) | {"keep": flags(n) > 0}
        stored |= {"ps": one(1 / 256), "odd": one(1 / 260.9), "pz": one(np.iinfo(type).min, type)}
        yield case(
            f"arithmetic on {named(type)}",
            """y1 = ms.QLinearAdd(a, as, az, b, bs, bz, os, oz) y2 = ms.QLinearMul(a, as, az, b, bs, bz, os, oz)
            y3 = ms.QLinearSigmoid(a, as, az, ps, pz) y4 = ms.QLinearLeakyRelu<alpha=0.2>(a, as, az, os, oz)
            y5 = ms.QLinearWhere(keep, a, as, az, b, bs, bz, os, oz)
            y6 = ms.QLinearConcat<axis=-2>(os, oz, a, as, az, y1, os, oz)
            y7 = ms.QLinearSoftmax<opset=13, axis=0>(a, as, az, odd, pz)
            y8 = ms.QLinearSoftmax<opset=11, axis=0>(a, as, az, ps, pz)
            t = Transpose<perm=[1,0,2]>(a) y9 = ms.QLinearSoftmax<opset=11>(t, as, az, ps, pz)""",
            inputs,
            stored,
        )
        yield case(
            f"QLinearReduceMean of {named(type)}",
            "y = ms.QLinearReduceMean<axes=[-1], keepdims=0>(a, as, az, os, oz)",
            {"a": inputs["a"]},
            {key: stored[key] for key in ("as", "az", "os", "oz")},
            "d = DequantizeLinear(a, as, az) m = ReduceMean<axes=[-1], keepdims=0>(d) y = QuantizeLinear(m, os, oz)",
            13,
        )
        yield case(
            f"rounding and saturating to {named(type)}",
            """ratios = Div(edges, parts) y1 = QuantizeLinear(ratios, half, az)
            y2 = ms.QuantizeLinear<axis=0>(x, cs, cz)
            y3 = ms.DequantizeLinear<axis=0>(y2, cs, cz) y4 = QuantizeLinear<axis=-1, block_size=2>(x, ks, kz)
            y5 = DequantizeLinear<axis=-1, block_size=2>(y4, ks, kz)""",
            {"edges": one([0.25, 0.75, -0.25, -1.25, 3e38, -3e38, 1e10, 70, -1, 0]), "x": floats(2, n)},
            {"half": one(0.5), "az": stored["az"], "parts": one([1] * 8 + [0, 0])}
            | quantizer("c", type, 2) | quantizer("k", type, 2, (n + 1) // 2),
        )


def transformer_cases():
    for type, columns in [(u8, []), (i8, [12])]:
        stored = {"w": whole(type, 3, 12), "b": floats(12)} | quantizer("x", u8, about=0.01)
        yield case(
            f"QAttention of {named(u8, type)}",
            """y1 = ms.QAttention<num_heads=2>(x, w, b, xs, ws, ends, xz, wz)
            y2, y3 = ms.QAttention<num_heads=2, unidirectional=1>(x, w, b, xs, ws, , xz, wz, past)""",
            {"x": whole(u8, 2, 2, 3), "ends": i32(2, 1), "past": floats(2, 2, 2, 1, 2)},
            stored | quantizer("w", type, *columns, about=0.005),
        )
    tables = {"a": (5, 3), "b": (4, 3), "c": (2, 3), "g": (3,), "h": (3,)}
    stored = {name: whole(u8, *shape) for name, shape in tables.items()}
    yield case(
        "QEmbedLayerNormalization",
        """y1, y2 = ms.QEmbedLayerNormalization<epsilon=0.01>(ids, kinds, a, b, c, g, h, mask, as, bs, cs, gs, hs,
            az, bz, cz, gz, hz)""",
        {"ids": i32([4, 0, 2], [1, 1, 3]), "kinds": flags(2, 3), "mask": i32([1, 1, 1], [1, 0, 0])},
        stored | {key: value for name in tables for key, value in quantizer(name, u8).items()},
    )


def dequantized_cases(m=3, k=5, n=3):
    """The QDQ form, with scales along each axis: those that kernels take, and those that they do not."""
    for left, right in [*PAIRS, (i8, u8)]:
        stored = {"w": whole(right, k, n), "f": whole(right, n, k, 1), "b": floats(n), "rows": ints([-1], [0])}
        stored |= quantizer("a", left) | quantizer("r", left, m) | quantizer("n", right, n) | quantizer("k", right, k)
        yield case(
            f"operators on dequantised {named(left, right)}",
            """x = DequantizeLinear(a, as, az) r = DequantizeLinear<axis=0>(a, rs, rz) plain = Neg(x)
            c = DequantizeLinear(w, ns, nz) d = DequantizeLinear<axis=0>(w, ks, kz) t = Transpose(d)
            y1 = MatMul(x, c) y2 = MatMul(x, d) y3 = MatMul(r, c) y4 = MatMul(plain, c) y5 = MatMul(y1, t)
            y6 = Gemm<alpha=0.5, beta=2.0>(x, c, b) y7 = Gemm<transB=1>(y1, d) y8 = Gemm<transA=1>(x, r)
            y9 = Gather(d, rows) y10 = Gather<axis=1>(d, rows) y11 = Gather(t, rows)
            i = DequantizeLinear(image, as, az) kernel = DequantizeLinear<axis=0>(f, ns, nz)
            y12 = Conv<pads=[1,0]>(i, kernel, b) y13 = MaxPool<kernel_shape=[2], pads=[1,1], strides=[2]>(i)""",
            {"a": whole(left, m, k), "image": whole(left, 1, k, 2)},
            stored,
        )


def narrow(type, *shape):
    limits = ml_dtypes.iinfo(type)
    return random.integers(limits.min, limits.max + 1, shape).astype(type)


def signed_scales(*shape, about=0.02):
    return scales(*shape, about=about) * one(random.choice([-1, 1], shape))


def block_cases(n=3):
    """A name that begins with "blocks" is held to the bound of the quantised kernels."""
    for bits, (size, k) in itertools.product((2, 4, 8), [(16, 40), (32, 96), (64, 70)]):
        blocks = -(-k // size)
        stored = {"w": whole(u8, n, blocks, size * bits // 8), "s": signed_scales(n * blocks), "b": floats(n)}
        stored |= {"z": whole(u8, n, -(-blocks * bits // 8)), "f": one(random.uniform(-1, 2**bits, (n, blocks)))}
        node = f"ms.MatMulNBits<K={k}, N={n}, bits={bits}, block_size={size}>"
        body = f"y1 = {node}(x, w, s) y2 = {node}(x, w, s, z, , b) " + f"y3 = {node}(x, w, s, f)" * (bits < 8)
        yield case(f"blocks of {size} in MatMulNBits of {bits} bits", body, {"x": floats(1, 1, k)}, stored)
    node, weights = f"ms.MatMulNBits<K=64, N={n}, bits=4, block_size=32>", whole(u8, n, 2, 16)
    yield case(
        "blocks whose scales no f16 holds",
        f"y1 = {node}(x, w, tiny) y2 = {node}(x, w, huge) half = Mul(x, first) y3 = {node}(half, w, uneven)",
        {"x": floats(1, 64)},
        {"w": weights, "tiny": scales(n, 2, about=1e-12), "huge": scales(n, 2, about=1e9)}
        | {"uneven": scales(n, 2) * one([1e-6, 1]), "first": one(np.arange(64) < 32)},
    )
    # With these, onnxruntime passes over packed zero points.
    yield case(
        "MatMulNBits whose columns name their blocks",
        f"y = {node}(x, w, s, , blocks)",
        {"x": floats(1, 64)},
        {"w": weights, "s": scales(n, 2), "blocks": flags(64)},
    )
    yield case(
        "MatMulBnb4",
        "".join(f"y{type} = ms.MatMulBnb4<K=21, N=3, block_size=16, quant_type={type}>(x, w, s) " for type in (0, 1)),
        {"x": floats(2, 21)},
        {"w": whole(u8, 32), "s": scales(4, about=1)},
    )
    for type in (ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, i8):
        yield case(
            f"blocks of dequantised {named(type)}",
            """a = DequantizeLinear<axis=0, block_size=32>(w, s) b = DequantizeLinear<axis=0, block_size=32>(w, s, z)
            y1 = MatMul(x, a) y2 = Gemm(x, b) c = DequantizeLinear<axis=1, block_size=16>(r, rs, rz)
            t = Transpose(c) y3 = MatMul(x, t) y4 = Gemm<transB=1>(x, c)""",
            {"x": floats(1, 41)},
            {"w": narrow(type, 41, n), "s": signed_scales(2, n), "z": narrow(type, 2, n)}
            | {"r": narrow(type, n, 41), "rs": scales(n, 3), "rz": narrow(type, n, 3)},
            opset=25,
        )


def table_cases():
    for type in (ml_dtypes.int4, ml_dtypes.uint4):
        yield case(
            f"tables and columns of {named(type)}",
            """a = DequantizeLinear<axis=0, block_size=2>(w, s, z) y1 = Gather(a, at) y2 = Gather<axis=1>(a, at)
            c = DequantizeLinear(w, cs, cz) y3 = MatMul(x, c) y4 = MatMul(x, a) y5 = DequantizeLinear(w, us, uz)
            y6 = ms.GatherBlockQuantized<block_size=16>(t, at, ts, tz)
            y7 = ms.GatherBlockQuantized<block_size=16, gather_axis=1>(t, at, ts)""",
            {"x": floats(2, 5), "at": ints([-1], [1])},
            {"w": narrow(type, 5, 3), "s": scales(3, 3), "z": narrow(type, 3, 3)}
            | {"cs": scales(3), "cz": narrow(type, 3), "us": scales(), "uz": narrow(type)}
            | {"t": narrow(type, 3, 18), "ts": scales(3, 2), "tz": narrow(type, 3, 2)},
        )
    for bits in (2, 4, 8):
        node = f"ms.GatherBlockQuantized<block_size=16, bits={bits}>"
        yield case(
            f"GatherBlockQuantized of {bits} bits in bytes",
            f"y1 = {node}(t, at, s, z) y2 = {node}(t, beyond, s)",
            {"at": ints(-1), "beyond": ints(1, 2)},
            {"t": whole(u8, 2, 36 * bits // 8), "s": scales(2, 3), "z": whole(u8, 2, -(-3 * bits // 8))},
        )


def rare_cases():
    window = 'kernel_shape=[2,1], strides=[2,2], auto_pad="VALID", ceil_mode=1'
    yield case(
        "pools of bytes that round their size up, without padding",
        f"y1 = ms.QLinearAveragePool<{window}>(x, s, z, s, z) y2 = ms.NhwcMaxPool<{window}>(x)",
        {"x": whole(u8, 1, 3, 3, 1) // 4 * 4},
        {"s": one(np.array(0.5)), "z": u8(0)},
    )
    yield case(
        "a vector that is quantised as it comes, by a stack of matrices",
        "y = ms.DynamicQuantizeMatMul(x, w, s)",
        {"x": floats(4)},
        {"w": whole(i8, 2, 4, 3), "s": scales(2, 1, 3)},
    )


if __name__ == "__main__":
    families = (product_cases, recurrent_cases, window_cases, pointwise_cases, transformer_cases, dequantized_cases)
    write("onnx_quantized", (each for family in (*families, block_cases, table_cases, rare_cases) for each in family()))
