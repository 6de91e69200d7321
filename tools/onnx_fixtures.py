"""python tools/onnx_fixtures.py

Records what onnxruntime gives for small graphs, in tests/fixtures/onnx.jsonl. The cases are those that ONNX's node
tests leave out or get wrong.
"""

import base64
import json
import pathlib

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper, parser

random = np.random.default_rng(1)


def floats(*shape, low=-2.0, high=2.0):
    """Few bits each, to keep the fixture short."""
    return (np.round(random.uniform(low, high, shape) * 64) / 64).astype(np.float32)


def whole(type, *shape):
    return random.integers(np.iinfo(type).min, np.iinfo(type).max + 1, shape).astype(type)


def ints(*values):
    return np.array(values, np.int64)


def one(value, type=np.float32):
    return np.array(value, type)


def model_of(opset, body, inputs, stored, functions):
    """The outputs are the values whose names begin with y. Inputs have no declared shape."""
    domain = "com.microsoft" if "com.microsoft" in body else "local"
    imports = f'<ir_version: 10, opset_import: ["": {opset}, "{domain}": 1]>'
    model = parser.parse_model(f"{imports} g () => () {{ {body} }} {functions}")
    graph = model.graph
    graph.initializer.extend(numpy_helper.from_array(value, key) for key, value in (stored or {}).items())
    graph.input.extend(
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), None) for k, x in inputs.items()
    )
    graph.output.extend(onnx.ValueInfoProto(name=y) for node in graph.node for y in node.output if y.startswith("y"))
    for info in graph.output:
        # onnxruntime cannot infer the type of attention's scores.
        if info.name == "y_scores":
            info.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model


def onnx_case(name, opset, body, inputs, stored=None, functions="", oracle=None):
    """`oracle` is a body that computes the same, for one that onnxruntime cannot run on a CPU."""
    model, twin = (model_of(opset, each, inputs, stored, functions) for each in (body, oracle or body))
    graph, options = model.graph, onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 3
    # DynamicQuantizeLSTM quantises each thread's share of the batch apart.
    options.intra_op_num_threads = 1
    outputs = onnxruntime.InferenceSession(twin.SerializeToString(), options).run(None, inputs)
    for info, value in zip(graph.output, outputs):
        info.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(value.dtype)
    listed = lambda x: {
        "shape": x.shape,
        "values": [float(f"{v:.7g}") if x.dtype.kind == "f" else int(v) for v in x.flat],
    }
    return {
        "name": name,
        "model": base64.b64encode(model.SerializeToString()).decode(),
        "inputs": {key: listed(x) for key, x in inputs.items()},
        "outputs": {info.name: listed(y) for info, y in zip(graph.output, outputs)},
    }


def window_cases():
    image, line, volume = {"x": floats(1, 4, 5, 4)}, {"x": floats(2, 4, 7)}, {"x": floats(1, 4, 3, 3, 2)}
    yield (
        "Conv of sequences",
        11,
        "y = Conv<group=2, dilations=[2], pads=[3,1], strides=[2]>(x, w, b)",
        line,
        {"w": floats(2, 2, 3), "b": floats(2)},
    )
    yield (
        "Conv of volumes",
        11,
        "y = Conv<group=2, pads=[1,0,1,0,1,0], strides=[2,1,1]>(x, w)",
        volume,
        {"w": floats(4, 2, 2, 2, 2)},
    )
    yield (
        "Conv, depthwise",
        11,
        'y = Conv<group=4, auto_pad="SAME_LOWER", strides=[2,1]>(x, w)',
        image,
        {"w": floats(4, 1, 2, 2)},
    )
    yield (
        "ConvTranspose of sequences",
        11,
        "y = ConvTranspose<group=2, strides=[3], pads=[2,0], output_padding=[2]>(x, w, b)",
        line,
        {"w": floats(4, 1, 4), "b": floats(2)},
    )
    yield (
        "ConvTranspose, same",
        11,
        'y = ConvTranspose<auto_pad="SAME_LOWER", strides=[2,1]>(x, w)',
        image,
        {"w": floats(4, 1, 3, 2)},
    )
    yield (
        "ConvTranspose of volumes",
        11,
        "y = ConvTranspose<group=2, strides=[2,1,2], dilations=[1,2,1], pads=[1,0,0,0,1,1]>(x, w)",
        volume,
        {"w": floats(4, 1, 2, 2, 2)},
    )
    yield (
        "pools that round up",
        19,
        """
        y1 = AveragePool<kernel_shape=[3,2], strides=[3,3], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>(x)
        y2 = AveragePool<kernel_shape=[2,3], strides=[2,2], pads=[0,1,0,1], ceil_mode=1>(x)
        y3, y4 = MaxPool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1>(x)""",
        image,
    )
    yield (
        "an image stays right through ops in channels-last order",
        18,
        """
        c = Conv(x, w) p = Pad<mode="reflect">(c, pads) j = Concat<axis=1>(p, p) s = Softmax<axis=1>(j)
        r = PRelu(c, slope) m = ReduceMean(r, axes) g = Mul(r, m) y1 = Flatten(g) y2 = ReduceMax<keepdims=0>(s, axes)
        y3 = InstanceNormalization(g, b, b) y4 = DepthToSpace<blocksize=2, mode="CRD">(c)""",
        {"x": floats(2, 2, 2, 3)},
        {
            "w": floats(4, 2, 1, 1),
            "pads": ints(0, 0, 1, 1, 0, 0, 0, -1),
            "slope": floats(4, 1, 1),
            "axes": ints(2, 3),
            "b": floats(4),
        },
    )
    small, scales = {"x": floats(1, 1, 4, 5)}, {"s": one([1, 1, 0.6, 1.7])}
    yield "Resize at opset 10", 10, 'y1 = Resize(x, s) y2 = Resize<mode="linear">(x, s)', small, scales
    yield "Upsample at opset 7", 7, 'y = Upsample<mode="linear", scales=[1.0,1.0,2.0,1.5]>(x)', small
    yield (
        "Resize as PyTorch exports it",
        13,
        """
        y1 = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , , sizes)
        y2 = Resize<mode="cubic", coordinate_transformation_mode="pytorch_half_pixel">(x, , , sizes)
        y3 = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , , sizes)""",
        small,
        {"sizes": ints(1, 1, 1, 7)},
    )
    yield (
        "GridSample far outside",
        20,
        """
        y1 = GridSample<padding_mode="reflection">(x, grid) y2 = GridSample<padding_mode="border", align_corners=1>(x, grid)
        y3 = GridSample<mode="cubic">(x, grid)""",
        {**small, "grid": floats(1, 3, 3, 2, low=-3, high=3) + np.float32(0.003)},
    )


def sequence_cases():
    x, lengths = floats(4, 2, 3), np.array([4, 2], np.int32)
    for op, gates, extra in [
        ("RNN", 1, ""),
        ("GRU", 3, ""),
        ("GRU", 3, ", linear_before_reset=1"),
        ("LSTM", 4, ", clip=1.5"),
    ]:
        stored = {
            "w": floats(2, gates * 2, 3) / 2,
            "r": floats(2, gates * 2, 2) / 2,
            "b": floats(2, gates * 4) / 2,
            "h": floats(2, 2, 2),
        }
        body = f'y1, y2 = {op}<hidden_size=2, direction="bidirectional"{extra}>(x, w, r, b, lengths, h)'
        yield f"{op} both ways over padded sequences{extra}", 14, body, {"x": x, "lengths": lengths}, stored
    body = 'y1, y2, y3 = LSTM<hidden_size=2, direction="reverse", input_forget=1, activations=["HardSigmoid","LeakyRelu","Softsign"], activation_alpha=[0.3,0.1], activation_beta=[0.4]>(x, w, r)'
    yield "LSTM with other activations", 14, body, {"x": x}, {"w": floats(1, 8, 3), "r": floats(1, 8, 2)}
    for equation, *shapes in [
        ("bij,bjk->bik", (2, 3, 4), (2, 4, 2)),
        ("...ii->...i", (2, 3, 3)),
        ("ji", (2, 3)),
        ("i,i", (4,), (4,)),
        ("b h q d, k d -> b q k h", (1, 2, 3, 2), (3, 2)),
        ("ab,bc,cd->a", (2, 3), (3, 2), (2, 2)),
        ("...ij,...jk", (2, 1, 2, 3), (1, 3, 3, 2)),
        ("i,j->ji", (2,), (3,)),
    ]:
        inputs = {f"x{i}": floats(*shape) for i, shape in enumerate(shapes)}
        yield f"Einsum {equation}", 12, f'y = Einsum<equation="{equation}">({", ".join(inputs)})', inputs


def pattern_cases():
    rows = {"x": floats(2, 3, 4)}
    numbers = {"root": one(2**0.5), "one": one(1), "half": one(0.5), "two": one(2), "eps": one(1e-3)}
    gelu = "d = Div(x, {}) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)"
    yield "decomposed GELU", 11, gelu.format("root"), rows, numbers
    yield "nearly GELU", 11, gelu.format("two"), rows, numbers
    norm = """m = ReduceMean<axes=[{0}]>(x) c = Sub(x, m) p = Pow(c, two) v = ReduceMean<axes=[{0}]>(p)
        a = Add(v, eps) s = Sqrt(a) n = Div(c, s) y = Mul(n, w)"""
    yield "decomposed layer norm", 11, norm.format(-1), rows, {**numbers, "w": floats(4)}
    yield "nearly layer norm", 11, norm.format(1), rows, {**numbers, "w": floats(4)}
    rms = "p = Pow(x, two) v = ReduceMean(p, last) a = Add(v, eps) s = Sqrt(a) r = Reciprocal(s) y = Mul(x, r)"
    yield "decomposed RMS norm", 18, rms, rows, {**numbers, "last": ints(2)}
    attention = "s = MatMul(q, k) d = Div(s, two) m = Add(d, mask) p = Softmax{}(m) y = MatMul(p, v)"
    heads = {"q": floats(2, 2, 3, 4), "k": floats(2, 2, 4, 3), "v": floats(2, 2, 3, 4), "mask": floats(2, 1, 1, 3)}
    yield "decomposed attention", 11, attention.format("<axis=3>"), heads, numbers
    yield "nearly attention", 11, attention.format(""), heads, numbers
    hidden = np.full((2, 1, 1, 3), np.finfo(np.float32).min * np.float32(0.99999))
    hidden[0, 0, 0, 1:] = 0
    yield "attention over nothing but padding", 13, attention.format(""), {**heads, "mask": hidden}, numbers


def other_cases():
    x = {"x": floats(3, 4)}
    yield (
        "attributes that later became inputs",
        9,
        """
        y1 = Slice<starts=[1], ends=[100], axes=[1]>(x) y2 = Pad<pads=[0,1,1,-1], value=7.0>(x) y3 = Clip<max=0.5>(x)
        y4, y5 = TopK<k=2, axis=0>(x) y6, y7 = Split<axis=1, split=[1,3]>(x) u = Unsqueeze<axes=[0,3]>(x)
        y8 = Squeeze<axes=[3]>(u) y9 = ReduceSum<axes=[0]>(x) y10 = LogSoftmax<axis=0>(x)""",
        x,
    )
    yield (
        "remainders",
        13,
        "y1 = Mod<fmod=1>(a, b) y2 = Mod(i, j) y3 = Div(i, j)",
        {
            "a": one([1e10, -7.5, 5, 0.3, 3e7]),
            "b": one([3, 2, -5, 0.1, 0.7]),
            "i": ints(-7, 7, 2**40 + 1),
            "j": ints(2, -2, 3),
        },
    )
    yield (
        "gathers and scatters",
        18,
        """
        y1 = ScatterND(x, rows, u) y2 = ScatterElements<axis=1>(x, at, u2) y3 = GatherND(x, rows)
        y4 = GatherElements<axis=1>(x, at) y5 = ReduceProd(x, last) y6 = Tile(x, repeats)""",
        {**x, "u": floats(2, 4), "u2": floats(2, 2)},
        {
            "rows": ints([-1], [0]),
            "at": ints([3, 0], [-3, 2]),
            "last": ints(1),
            "repeats": ints(2, 1),
        },
    )
    yield (
        "shapes that depend on contents",
        13,
        """
        r = Relu(x) n = NonZero(r) t = Transpose(n) g = GatherND(x, t) s = Shape(g) f = Cast<to=1>(s) y = Div(g, f)""",
        x,
    )
    yield (
        "a branch on contents",
        16,
        """
        s = ReduceSum<keepdims=0>(x) c = Greater(s, s)
        y = If(c) <then_branch = a () => (float[] p) { p = Neg(x) }, else_branch = b () => (float[] q) { q = Mul(x, w) }>""",
        x,
        {"w": floats(4)},
    )
    yield (
        "a loop that ends on contents",
        16,
        """
        y1, y2 = Loop( , go, x) <body = b (int64 i, bool c, float[] v) => (bool more, float[] next, float total) {
            next = Add(v, w) total = ReduceSum<keepdims=0>(next) more = Less(total, most) }>""",
        x,
        {
            "go": one(True, np.bool_),
            "w": floats(4, low=1),
            "most": one(50),
        },
    )
    yield (
        "functions",
        16,
        "a = local.Leak<slope=0.25>(x) y = local.Twice(a)",
        x,
        {},
        """
        <domain: "local", opset_import: ["": 16]> Leak <slope> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }
        <domain: "local", opset_import: ["": 16, "local": 1]> Twice (x) => (y) { a = local.Leak<slope=0.5>(x) y = Add(a, a) }""",
    )
    extremes = np.concatenate([np.full((1, 300), 255, np.uint8), whole(np.uint8, 1, 300)])
    yield (
        "integer products past 2^24",
        10,
        "y = MatMulInteger(a, b, , zero)",
        {"a": extremes},
        {"b": extremes.T.copy(), "zero": one([0, 201], np.uint8)},
    )
    yield (
        "QLinearConv for each channel",
        10,
        "y = QLinearConv<group=2, pads=[1,1,0,0]>(x, s, z, w, ws, wz, s, z, b)",
        {"x": whole(np.uint8, 1, 4, 3, 3)},
        {
            "s": one(0.1),
            "z": one(120, np.uint8),
            "w": whole(np.uint8, 2, 2, 2, 2),
            "ws": one([0.002, 0.003]),
            "wz": one([128, 128], np.uint8),
            "b": one([500, -900], np.int32),
        },
    )


def attention_cases():
    heads = {"q": floats(2, 2, 2, 4), "k": floats(2, 1, 3, 4), "v": floats(2, 1, 3, 4)}
    yield "Attention hides keys after its cap", 23, "y = Attention<softcap=1.5, is_causal=1>(q, k, v)", heads
    yield (
        "Attention gives its scores, and zeros for a row that sees nothing",
        23,
        """
        y1, , , y2 = Attention<softcap=1.5, qk_matmul_output_mode=1>(q, k, v, keeps)
        y3, , , y4 = Attention<qk_matmul_output_mode=3>(q, k, v, keeps)
        y5, , , y6 = Attention<softcap=1.5, qk_matmul_output_mode=2>(q, k, v, bias)""",
        heads,
        {"keeps": one([[0, 0, 0], [1, 0, 1]], np.bool_), "bias": floats(2, 3)},
    )
    body = "y = Attention<is_causal=1>(q, k, v, , , , lengths)"
    yield "Attention is causal from the end of each cache", 24, body, {**heads, "lengths": ints(3, 2)}


def edge_cases():
    yield (
        "Resize by scales that leave a fraction",
        19,
        """
        y1 = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , s)
        y2 = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(x, roi, s)
        y3 = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , s)""",
        {"x": floats(1, 1, 3, 7)},
        {"s": one([1, 1, 1.5, 0.6]), "roi": one([0, 0, 0.1, 0.2, 1, 1, 0.9, 0.7])},
    )
    yield (
        "integer powers, and other results near a limit",
        19,
        "y1 = Pow(base, exponent) y2 = Sinh(large) y3 = Cosh(large)",
        {"base": one([3, -3, 4097, 9], np.int32), "exponent": one([19, 19, 2, 0.5]), "large": one([89, -89, 21, 1e-3])},
    )
    yield (
        "crops past the far end, and an empty list of sizes",
        13,
        "y1 = Pad(x, pads, fill) y2, y3 = Split(x, none)",
        {"x": floats(2, 2)},
        {"pads": ints(-3, 4, 4, -3), "fill": one(7), "none": ints()},
    )
    yield (
        "a batch of no samples",
        13,
        "y1 = Resize(x, , , sizes) y2 = Hardmax<axis=0>(x) y3, y4, y5 = DynamicQuantizeLinear(x)",
        {"x": floats(0, 1, 2, 2)},
        {"sizes": ints(0, 1, 3, 3)},
    )
    yield (
        "GRU over a sequence of no steps",
        14,
        "y1, y2 = GRU<hidden_size=2>(x, w, r, , lengths, h)",
        {"x": floats(2, 2, 1), "lengths": one([0, 1], np.int32)},
        {"w": floats(1, 6, 1), "r": floats(1, 6, 2), "h": floats(1, 2, 2)},
    )
    yield (
        "BatchNormalization that its outputs put in training mode",
        9,
        "y, a, b, c, d = BatchNormalization(x, scale, shift, mean, variance)",
        {"x": floats(3, 2)},
        {name: floats(2, low=0.5) for name in ("scale", "shift", "mean", "variance")},
    )


def region_cases():
    boxes = one([[0.6, 1.1, 8.3, 6.2], [-5.3, -4.1, 3.4, 12.7], [4.2, 4.4, 4.6, 4.9], [1.3, 0.2, 9.1, 5.6], [6, 5, 2, 3]])
    sizes = "output_height=2, output_width=3, spatial_scale=0.5"
    inputs, stored = {"x": floats(2, 2, 4, 5), "images": ints(1, 0, 1, 0, 1)}, {"boxes": boxes}
    yield (
        "RoiAlign of regions that are tiny, backwards or partly outside",
        16,
        f"""
        y1 = RoiAlign<{sizes}>(x, boxes, images)
        y2 = RoiAlign<{sizes}, sampling_ratio=2, mode="max">(x, boxes, images)""",
        inputs,
        stored,
    )
    yield ("RoiAlign before it had half pixels", 10, f"y = RoiAlign<{sizes}>(x, boxes, images)", inputs, stored)
    yield (
        "DeformConv whose groups differ from those of its offsets",
        19,
        "y = DeformConv<group=2, offset_group=3, strides=[2,1], dilations=[1,2], pads=[1,0,0,1]>(x, w, moves, b, mask)",
        {"x": floats(2, 6, 3, 3), "moves": floats(2, 24, 2, 2) + 1 / 128, "mask": floats(2, 12, 2, 2)},
        {"w": floats(4, 3, 2, 2), "b": floats(4)},
    )
    yield (
        "MaxUnpool of windows that overlap, Det and MelWeightMatrix",
        17,
        """
        p, i = MaxPool<kernel_shape=[2,2], strides=[2,1]>(x) s = Shape(x)
        y1 = MaxUnpool<kernel_shape=[2,2], strides=[2,1]>(p, i, s) y2 = Det(x)
        m = MelWeightMatrix(bands, length, rate, low, high) y3 = MatMul(spectrum, m)""",
        {"x": floats(2, 2, 3, 3), "spectrum": floats(2, 33)},
        {"bands": ints(12)[0], "length": ints(64)[0], "rate": ints(16000)[0], "low": one(20), "high": one(7600)},
    )


def write(name, cases):
    lines = [json.dumps(case, separators=(",", ":")) for case in cases]
    (pathlib.Path(__file__).parent.parent / "tests" / "fixtures" / f"{name}.jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    families = (window_cases, sequence_cases, pattern_cases, other_cases, attention_cases, edge_cases, region_cases)
    write("onnx", (onnx_case(*case) for family in families for case in family()))
