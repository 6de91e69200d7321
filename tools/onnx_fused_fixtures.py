"""python tools/onnx_fused_fixtures.py

Records what onnxruntime gives for the float operators that its optimisers write, in tests/fixtures/onnx_fused.jsonl.
"""

import numpy as np
import torch
from onnx_fixtures import floats, ints, one, onnx_case, random, write
from transformers.models.t5.modeling_t5 import T5Attention


def case(name, body, inputs, stored=None, oracle=None, opset=21):
    """`ms.` stands for the domain com.microsoft."""
    body, oracle = (text and text.replace("ms.", "com.microsoft.") for text in (body, oracle))
    return onnx_case(name, opset, body, inputs, stored, oracle=oracle)


def i32(*values):
    return np.array(values, np.int32)


def flags(*shape):
    return random.integers(0, 2, shape).astype(np.int32)


def angles(steps, half):
    turns = np.arange(steps)[:, None] * 10000 ** (-np.arange(half) / half)
    return {"cos": one(np.cos(turns)), "sin": one(np.sin(turns))}


def product_cases():
    yield case(
        "GELUs",
        """y1 = ms.BiasGelu(x, b) y2 = ms.FastGelu(x, b) y3 = ms.FastGelu(x) y4 = ms.Gelu(x)
        y5 = ms.QuickGelu<alpha=1.2>(x)""",
        {"x": floats(2, 1, 3)},
        {"b": floats(3)},
    )
    yield case(
        "FusedMatMul",
        """y1 = ms.FusedMatMul<alpha=0.5, transB=1>(a, a) y2 = ms.FusedMatMul<transA=1, transB=1>(a, m)
        y3 = ms.FusedMatMul<transBatchA=1, transBatchB=1, transA=1>(c, c) y4 = ms.FusedMatMul<transA=1>(v, a)
        y5 = ms.FusedMatMul<transBatchA=1, transBatchB=1, transB=1>(c, c) y6 = ms.TransposeMatMul<transA=1>(a, a)""",
        {"a": floats(2, 3, 2), "v": floats(3), "m": floats(1, 3), "c": floats(3, 1, 2, 2)},
    )
    activations = [
        *(f'"{name}"' for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")),
        *(f'"{name}", activation_alpha=0.3' for name in ("LeakyRelu", "Elu", "ThresholdedRelu")),
        *(f'"{name}", activation_alpha=0.3, activation_beta=0.4' for name in ("HardSigmoid", "ScaledTanh")),
        '"ParametricSoftplus", activation_alpha=0.3, activation_beta=0.4',
        '"Selu", activation_alpha=0.3, activation_gamma=1.4',
    ]
    gemm = "y{} = ms.FusedGemm<transB=1, alpha=0.5, beta=2.0, activation={}>(x, w, b) "
    body = "".join(gemm.format(*each) for each in enumerate(activations))
    yield case("FusedGemm", body, {"x": floats(2, 3)}, {"w": floats(2, 3), "b": floats(2)})
    yield case(
        "FusedConv",
        """y1 = ms.FusedConv<activation="Relu", group=2, pads=[1,0,0,0], strides=[2,1]>(x, w, b)
        y2 = ms.FusedConv<activation="Clip", activation_params=[-0.5,1.0], group=2>(x, w, b, z)
        y3 = ms.FusedConv<activation="HardSigmoid", activation_params=[0.3,0.4], group=2>(x, w)
        y4 = ms.FusedConv<activation="LeakyRelu", activation_params=[0.3], group=2>(x, w)
        y5 = ms.FusedConv<group=2>(x, w, b, z)""",
        {"x": floats(2, 2, 3, 2), "z": floats(2, 4, 2, 1)},
        {"w": floats(4, 1, 2, 2), "b": floats(4)},
    )
    yield case(
        "the fusions for GPUs",
        """y1 = ms.NhwcConv<pads=[1,0,0,1], strides=[2,1]>(x, w, b) y2 = ms.BiasSplitGelu(r, b) y3 = ms.BiasAdd(r, b, r)
        y4 = ms.GemmFastGelu(r, m, b)""",
        {"x": floats(1, 3, 2, 2), "r": floats(1, 2, 4)},
        {"w": floats(4, 2, 1, 2), "b": floats(4), "m": floats(4, 4)},
        """xt = Transpose<perm=[0,3,1,2]>(x) wt = Transpose<perm=[0,3,1,2]>(w)
        c = Conv<pads=[1,0,0,1], strides=[2,1]>(xt, wt, b) y1 = Transpose<perm=[0,2,3,1]>(c)
        s = Add(r, b) left, right = Split<axis=2, num_outputs=2>(s) g = Gelu(right) y2 = Mul(left, g) y3 = Add(s, r)
        p = MatMul(r, m) y4 = ms.FastGelu(p, b)""",
    )


def norm_cases():
    rows, weights = {"x": floats(2, 2, 3), "skip": floats(2, 2, 3)}, {name: floats(3) for name in ("g", "beta", "b")}
    yield case(
        "norms after a skip",
        """y1, , , y2 = ms.SkipLayerNormalization<epsilon=0.01>(x, skip, g, beta, b)
        y3 = ms.SkipLayerNormalization(x, shared, g) y4 = SimplifiedLayerNormalization<axis=-1, epsilon=0.01>(x, g)
        y5, , , y6 = ms.SkipSimplifiedLayerNormalization<epsilon=0.01>(x, skip, g, b)
        y7 = ms.SkipSimplifiedLayerNormalization(x, skip, g)""",
        rows,
        {**weights, "shared": floats(2, 3)},
        opset=14,
    )
    yield case(
        "EmbedLayerNormalization",
        """y1, y2, y3 = ms.EmbedLayerNormalization<epsilon=0.01>(ids, kinds, words, places, segments, g, beta, mask)
        y4, y5 = ms.EmbedLayerNormalization(ids, , words, places, , g, beta, , at)""",
        {"ids": i32([4, 0, 2], [1, 1, 3]), "kinds": flags(2, 3), "mask": i32([1, 1, 1], [1, 0, 0])},
        {**weights, "words": floats(5, 3), "places": floats(4, 3), "segments": floats(2, 3), "at": i32([3, 1, 0])},
    )
    yield case(
        "GroupNorm",
        """y1 = ms.GroupNorm<groups=2, activation=1, channels_last=0>(x, g, beta)
        t = Transpose<perm=[0,2,3,1]>(x) y2, y3 = ms.SkipGroupNorm<groups=2, activation=0>(t, g, beta, skip, g)""",
        {"x": floats(2, 4, 1, 2), "skip": floats(2, 4)},
        {"g": floats(4), "beta": floats(4), "middle": ints(1, 2)},
        """n = GroupNormalization<num_groups=2>(x, g, beta) s = Sigmoid(n) y1 = Mul(n, s)
        t = Transpose<perm=[0,2,3,1]>(x) u = Unsqueeze(skip, middle) a = Sum(t, u, g) f = Transpose<perm=[0,3,1,2]>(a)
        m = GroupNormalization<num_groups=2>(f, g, beta) y2 = Transpose<perm=[0,2,3,1]>(m) y3 = Identity(a)""",
    )


def attention_cases():
    x, layer = {"x": floats(2, 3, 2)}, {"w": floats(2, 12) / 2, "b": floats(12) / 2}
    # A mild filter shows which keys are lowered and which are hidden.
    mild, masks = "num_heads=2, mask_filter_value=-2.0", {"ends": i32(2, 0), "spans": i32(3, 2, 1, 0)}
    masks |= {"keys": i32([0, 1, 1], [1, 0, 0]), "pairs": flags(2, 3, 3)}
    for causal in (0, 1):
        node = f"ms.Attention<{mild}, unidirectional={causal}>"
        body = "".join(f"y{mask} = {node}(x, w, b, {mask}) " for mask in masks)
        yield case(f"Attention with each form of mask, unidirectional={causal}", body, x | masks, layer)
    cached = {**x, "past": floats(2, 2, 2, 1, 2), "mask": i32([1, 1, 1, 1], [1, 0, 1, 1])}
    yield case(
        "Attention with a past, a bias, or values of another width",
        """y1, y2 = ms.Attention<num_heads=2, unidirectional=1, scale=0.3>(x, w, b, mask, past)
        y3 = ms.Attention<num_heads=2, qkv_hidden_sizes=[2,2,8]>(x, w, b, , , square)""",
        {**cached, "square": floats(1, 2, 3, 3)},
        layer,
    )
    yield case(
        "Attention that rotates, or has a mask for the longest sequence",
        """y1, present = ms.Attention<num_heads=1, do_rotary=1, unidirectional=1>(x, w, b, , past)
        y2, again = ms.Attention<num_heads=1, mask_filter_value=-2.0>(x, w, b, longest, past)""",
        {**x, "past": floats(2, 2, 1, 1, 4), "longest": flags(2, 1, 5, 5)},
        {**layer, **angles(4, 2), **{f"n{i}": ints(i) for i in (0, 1)}, "from": ints(1, 0), "to": ints(4, 4)}
        | {"inner": ints(2, 3)},
        """m = MatMul(x, w) p = Add(m, b) q, k, v = Split<axis=2, num_outputs=3>(p)
        qr = ms.RotaryEmbedding(q, n1, cos, sin) kr = ms.RotaryEmbedding(k, n1, cos, sin)
        a, c = Split<num_outputs=2>(past) pk = Squeeze(a, n0) pv = Squeeze(c, n0)
        y1, k1, v1 = ms.MultiHeadAttention<num_heads=1, unidirectional=1>(qr, kr, v, , , , pk, pv)
        cut = Slice(longest, from, to, inner) mask = Squeeze(cut, n1)
        y2, again = ms.Attention<num_heads=1, mask_filter_value=-2.0>(x, w, b, mask, past)""",
    )
    three = {"q": floats(2, 3, 4), "k": floats(2, 3, 4), "v": floats(2, 3, 4)}
    yield case(
        "MultiHeadAttention with a past",
        f"y1, y2, y3 = ms.MultiHeadAttention<{mild}, unidirectional=1>(q, k, v, b, mask, bias, pk, pv)",
        {**three, "mask": cached["mask"], "bias": floats(1, 2, 3, 4)}
        | {key: floats(2, 2, 1, 2) for key in ("pk", "pv")},
        {"b": layer["b"]},
    )
    yield case(
        "MultiHeadAttention over other keys",
        f"""y1, y2, y3, y_scores = ms.MultiHeadAttention<{mild}, scale=0.4>(q, k, v, b, ends)
        y5 = ms.MultiHeadAttention<num_heads=2>(q, heads, heads, b)""",
        {**three, "q": floats(2, 2, 4), "heads": floats(2, 2, 3, 2), "ends": i32(1, 3)},
        {"b": layer["b"]},
    )
    yield case(
        "MultiHeadAttention of packed inputs",
        """y1 = ms.MultiHeadAttention<num_heads=2>(qkv, , , b, offsets)
        y2 = ms.MultiHeadAttention<num_heads=2>(x, kv)""",
        {"qkv": floats(1, 3, 2, 3, 2), "kv": floats(1, 3, 2, 2, 2), "x": floats(1, 2, 4)},
        {"b": layer["b"], "flat": ints(1, 3, 4), "offsets": i32(2, 0, 3, 0, 3), "ends": i32(2)},
        """a, c, d = Split<axis=3, num_outputs=3>(qkv) q = Reshape(a, flat) k = Reshape(c, flat) v = Reshape(d, flat)
        y1 = ms.MultiHeadAttention<num_heads=2>(q, k, v, b, ends) e, f = Split<axis=3, num_outputs=2>(kv)
        k2 = Reshape(e, flat) v2 = Reshape(f, flat) y2 = ms.MultiHeadAttention<num_heads=2>(x, k2, v2)""",
    )
    yield case(
        "RotaryEmbedding of com.microsoft",
        """y1 = ms.RotaryEmbedding(x, at, cos, sin) y2 = ms.RotaryEmbedding<interleaved=1>(heads, first, cos, sin)
        y3 = ms.RotaryEmbedding<num_heads=1, rotary_embedding_dim=4>(x, at, cos, sin)""",
        {"x": floats(2, 2, 8), "heads": floats(1, 2, 3, 4), "at": ints([4, 1], [0, 2]), "first": ints(2)},
        angles(5, 2),
    )
    for both_ways in (0, 1):
        # The table holds the number of each bucket, and T5's own code says which is whose.
        ahead = torch.arange(9)[None] - torch.arange(9)[:, None]
        buckets = T5Attention._relative_position_bucket(ahead, both_ways, num_buckets=8, max_distance=8).numpy()
        yield case(
            f"RelativePositionBias, is_bidirectional={both_ways}",
            f"y = ms.RelativePositionBias<max_distance=8, is_bidirectional={both_ways}>(table, steps, steps)",
            {"table": one(np.arange(16).reshape(8, 2)), "steps": ints(9)},
            {"buckets": buckets, "shape": ints(1, 2, 8)},
            "heads = Reshape(table, shape) y = Gather<axis=2>(heads, buckets)",
        )


def grouped(name, lengths, steps, past, total, attributes="", more="", width=8, **extra):
    """Two heads of queries share one of keys. `more` are the inputs after the total length."""
    batch, is_packed = len(lengths), "packed" in name
    inputs = {"q": floats(batch, steps, (4 if is_packed else 2) * width)}
    inputs |= {"last": i32(*lengths) - 1, "total": i32(total)}
    inputs |= {} if is_packed else {key: floats(batch, steps, width) for key in "kv"}
    inputs |= {key: floats(batch, 1, past, width) for key in ("pk", "pv")}
    node = f"ms.GroupQueryAttention<num_heads=2, kv_num_heads=1{attributes}>"
    given = f"(q, {', ' if is_packed else 'k, v'}, pk, pv, last, total{more})"
    # What a chunk gives for its padding is not specified.
    body = f"all, keys, values = {node}{given} y, rest = Split<axis=1, num_outputs=2>(all)"
    body = body if "chunk" in name else f"y1, y2, y3 = {node}{given}"
    return case(f"GroupQueryAttention {name}", body, inputs, extra)


def grouped_cases():
    turns, rotary = angles(6, 8), ", cos, sin"
    yield grouped("of a prompt with padding", [3, 2], 3, 0, 3)
    yield grouped("of a step in rows of two lengths", [3, 2], 1, 2, 3, ", scale=0.2, softcap=1.5")
    yield grouped("of a prompt, packed, into a longer cache", [2], 2, 3, 2, ", do_rotary=1", rotary, 16, **turns)
    yield grouped("of more steps, in a window", [4], 2, 2, 4, ", local_window_size=2")
    interleaved = ", do_rotary=1, rotary_interleaved=1"
    yield grouped("of a step that is partly rotated", [2], 1, 1, 2, interleaved, rotary, 32, **turns)
    placed = (", do_rotary=1", f"{rotary}, at", 16)
    yield grouped("at given positions", [2], 1, 1, 2, *placed, at=ints([4]), **turns)
    yield grouped("of a prompt at given positions", [2], 2, 0, 2, *placed, at=ints([3, 1]), **turns)
    yield grouped("with a bias and sinks", [3], 1, 4, 3, "", ", , , , bias, s", bias=floats(1, 2, 1, 3), s=floats(2))
    yield grouped("with a smooth softmax", [2], 2, 0, 2, ", smooth_softmax=1")
    yield grouped("both ways", [2, 1], 2, 0, 2, ", causal=0")
    yield grouped("of a padded chunk", [3], 2, 4, 4, "", ", , , , , , , , , , counts", counts=i32(1))
    node = "y1, y2, y3 = ms.GroupQueryAttention<num_heads=1, kv_num_heads=1{}>({}, v, pk, pv, last, total{})"
    norms = "".join(f"n{x} = SimplifiedLayerNormalization<epsilon=0.1>({x}, g{x}) " for x in "qk")
    yield case(
        "GroupQueryAttention with norms",
        node.format(", qk_norm_epsilon=0.1", "q, k", ", , , , , , , , gq, gk"),
        {key: floats(1, 1, 8) for key in "qkv"} | {key: floats(1, 1, 1, 8) for key in ("pk", "pv")},
        {"gq": floats(8), "gk": floats(8), "last": i32(1), "total": i32(2)},
        norms + node.format("", "nq, nk", ""),
    )


def rare_cases():
    yield case(
        "the statistics of norms",
        """y1, y2, y3 = ms.SkipLayerNormalization<epsilon=0.1>(x, skip, g)
        y4, y5, y6 = ms.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, skip, g, g)
        y7, y8 = SimplifiedLayerNormalization<axis=1, epsilon=0.1>(x, skip)""",
        {"x": floats(2, 2, 3)},
        {"skip": floats(2, 3), "g": floats(3)},
    )
    yield case(
        "angles that are wider than what they turn",
        "y = ms.RotaryEmbedding<num_heads=1, rotary_embedding_dim=4>(x, at, cos, sin)",
        {"x": floats(1, 2, 8), "at": ints([4, 1])},
        angles(5, 4),
    )
    yield case(
        "Selu with a setting that it does not read",
        'y = ms.FusedGemm<activation="Selu", activation_alpha=0.3, activation_beta=0.6, activation_gamma=1.4>(x, x)',
        {"x": floats(2, 2)},
    )


if __name__ == "__main__":
    families = (product_cases, norm_cases, attention_cases, grouped_cases, rare_cases)
    write("onnx_fused", (each for family in families for each in family()))
