"""python tools/onnx_exports.py

Exports small modules with both of PyTorch's exporters, and records in tests/fixtures/onnx_exports.jsonl what the module
itself gives in float64. The cases are those where running the nodes as they are written gives something else.
It needs torch, onnx and onnxscript.
"""

import base64
import copy
import io
import json
import math
import pathlib

import onnx
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(1)


class Module(nn.Module):
    """`function` takes the module and the inputs. Plain tensors among `parts` become buffers."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if isinstance(part, nn.Module | nn.Parameter):
                setattr(self, name, part)
            else:
                self.register_buffer(name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def plain(function):
    return Module(lambda _, *inputs: function(*inputs))


def listed(x):
    return {"shape": list(x.shape), "values": [float(f"{value:.7g}") for value in x.flatten().tolist()]}


def exported(module, inputs, dynamo, opset):
    names = [f"x{i}" for i in range(len(inputs))]
    options = {"input_names": names, "output_names": ["y"], "dynamo": dynamo, "verbose": False}
    if dynamo:
        model = torch.onnx.export(module, inputs, opset_version=18, **options).model_proto
    else:
        torch.onnx.export(module, inputs, file := io.BytesIO(), opset_version=opset, **options)
        model = onnx.load_from_string(file.getvalue())
    # Stack traces and inferred shapes would be most of the fixture.
    folded = [value for value in model.graph.value_info if any("folded_from" in note.key for note in value.metadata_props)]
    floats = {each.name for each in model.graph.initializer if each.data_type == onnx.TensorProto.FLOAT and each.dims}
    del model.graph.value_info[:]
    model.graph.value_info.extend(value for value in folded if value.name in floats)
    for part in [*model.graph.node, *model.graph.input, *model.graph.output]:
        del part.metadata_props[:]
    return base64.b64encode(model.SerializeToString()).decode()


def cases(kind, name, module, *inputs, batch=None, opset=17, exporters=(False, True)):
    """With `batch`, it is exported at that many rows, and the expected output is that of each such batch alone."""
    exact, wide = copy.deepcopy(module).double().eval(), [x.double().requires_grad_() for x in inputs]
    y = torch.cat([exact(*parts) for parts in zip(*(x.split(batch) for x in wide))]) if batch else exact(*wide)
    record = {"inputs": [listed(x) for x in inputs], "output": listed(y)}
    if kind == "gradients":
        record["gradients"] = [listed(g) for g in torch.autograd.grad(y.sum(), wide)]
    if kind == "weights":
        record["buffers"] = [key for key, _ in module.named_buffers()]
    for dynamo in exporters:
        model = exported(module.eval(), tuple(x[:batch] for x in inputs), dynamo, opset)
        yield {"kind": kind, "name": f"{name}, {'new' if dynamo else 'old'} exporter", "model": model, **record}


def gradient_cases():
    x, other = torch.tensor([[3.0, 4], [0, 0]]), torch.tensor([[0.6, 0.8], [1, 0]])
    functions = {
        "normalize": F.normalize,
        "normalize with p 3": lambda x: F.normalize(x, p=3),
        "norm": lambda x: x.norm(dim=1),
        "deviation": lambda x: x.std(1),
    }
    for name, function in functions.items():
        yield from cases("gradients", name, plain(function), x)
    yield from cases("gradients", "cosine", plain(lambda a, b: F.cosine_similarity(a, b)), x, other)
    yield from cases("gradients", "distance", plain(lambda a, b: F.pairwise_distance(a, b, eps=0)), x, x.abs() * other)


def half_cases():
    def layer_norm(x):
        centered = x - x.mean(1, keepdim=True)
        return centered / (centered.pow(2).mean(1, keepdim=True) + 1e-5).sqrt()

    x = torch.tensor([[[0, 1], [0, -900], [0, 3], [400, 2000]]]).half()
    functions = {
        "layer norm over axis 1": layer_norm,
        "RMS norm over axis 1": lambda x: x * ((x * x).mean(1).unsqueeze(1) + 1e-5).rsqrt(),
        "variance": lambda x: x[..., 0].var(1),
        "deviation": lambda x: x.std(1),
        "deviation from the mean square": lambda x: (x.square().mean(1) - x.mean(1).square()).sqrt(),
        "length": lambda x: x.norm(dim=1),
        "root of a sum of squares": lambda x: x.pow(2).sum(1).sqrt(),
        "layer norm with casts": lambda x: (c := x - x.mean(1, keepdim=True)) / (c.float().pow(2).mean(1, keepdim=True).to(x.dtype) + 1e-5).sqrt(),
        "cosine": lambda x: F.cosine_similarity(x[..., 0], x[..., 1]),
    }
    for name, function in functions.items():
        yield from cases("values", f"f16 {name}", plain(function), x)


def angle_cases():
    y, x = torch.tensor([0, -0.0, 0, 0, 1, -1, 2, -2]), torch.tensor([-1, -1, 1, 0, 0, -0.0, -3, -3])
    yield from cases("values", "atan2", plain(torch.atan2), y, x)
    yield from cases("values", "atan2 beside its own sign test", plain(lambda y, x: torch.atan2(y, x) + (x < 0)), y, x)
    yield from cases("values", "atan2 of a constant x", plain(lambda y: torch.atan2(y, torch.tensor(-1, dtype=y.dtype))), y)
    yield from cases("values", "atan2 of a constant y", plain(lambda x: torch.atan2(torch.zeros(8, dtype=x.dtype), x)), x)

    def phases(signal):
        spectrum = torch.stft(signal, 4, 2, window=torch.ones(4, dtype=signal.dtype), center=False, return_complex=False)
        return torch.atan2(spectrum[..., 1], spectrum[..., 0])

    yield from cases("values", "phases of an STFT", plain(phases), -torch.tensor([[3.0, 1, 5, 2, 9, 4]]), exporters=[False])


def batch_cases():
    def attend(self, x):
        q, k, v = self.qkv(x).reshape(1, 3, 3, 2, 2).permute(2, 0, 3, 1, 4)
        return ((q @ k.transpose(-1, -2) / math.sqrt(2)).softmax(-1) @ v).transpose(1, 2).reshape(1, 3, 4)

    rows = torch.randn(3, 3, 4)
    modules = {
        "a softmax over everything": plain(lambda x: x.reshape(1, -1).softmax(1).reshape(-1, 12)),
        "a mean over everything": plain(lambda x: x - x.mean()),
        "a sum along the batch": plain(lambda x: x.cumsum(0) + x.flip(0) * x.softmax(0) + x[:1]),
        "steps first": plain(lambda x: x.reshape(3, -1).cumsum(1).reshape(-1, 4, 3)),
        "attention": Module(attend, qkv=nn.Linear(4, 12)),
        "an LSTM": Module(lambda self, x: self.lstm(x)[0], lstm=nn.LSTM(4, 2, batch_first=True)),
        "a class token": Module(lambda self, x: torch.cat([self.token, x], 1), token=nn.Parameter(torch.randn(1, 1, 4))),
    }
    for name, module in modules.items():
        yield from cases("values", f"three rows through {name} for one", module, rows, batch=1)
    dense = Module(lambda self, x: self.dense(x.reshape(2, 12)).softmax(1), dense=nn.Linear(12, 2))
    yield from cases("values", "four rows through a dense layer for two", dense, torch.randn(4, 3, 4), batch=2)


def weight_cases():
    def dense():
        return nn.Linear(4, 4)

    def learned(*shape):
        return nn.Parameter(torch.rand(shape))

    def block(self, x):
        tokens = torch.cat([self.first.expand(len(x), -1, -1), self.embed(x)], 1) + self.where
        shares = (tokens @ tokens.transpose(-1, -2) * self.temper + self.hidden).softmax(-1)
        centered = (mixed := tokens + self.branch * (shares @ tokens)) - mixed.mean(-1, keepdim=True)
        normalized = centered / (centered.square().mean(-1, keepdim=True) + self.tiny).sqrt()
        return self.head(normalized * self.g + self.b) * self.keep

    x, some = torch.randn(2, 3, 4), lambda *shape: torch.rand(shape) + 0.5
    modules = {
        "standardisation alone": Module(lambda self, x: (x - self.a) / self.b, a=some(4), b=some(4)),
        "scaling in and out": Module(
            lambda self, x: self.dense(x * self.a + self.b) * self.c + self.d,
            dense=dense(), a=some(4), b=some(4), c=some(4), d=some(4),
        ),
        "a named filter bank": Module(lambda self, x: self.dense(x @ self.mel_basis), dense=dense(), mel_basis=some(4, 4)),
        "a transformer block": Module(
            block,
            embed=dense(), head=dense(), first=learned(1, 1, 4), where=learned(4, 4), branch=learned(4), g=learned(4), b=learned(4),
            temper=some(1), tiny=some(1), hidden=torch.full((4, 4), -1e4).triu(1), keep=torch.tensor([1.0, 0, 1, 1]),
        ),
    }
    for name, module in modules.items():
        yield from cases("weights", name, module, x, batch=1)

    def gated(self, x):
        hidden = self.dense((x - self.a) / self.b + self.where).tanh() * self.gate
        return self.head(hidden) * self.logit_scale / self.warmth

    parts = {"where": learned(3, 4), "gate": learned(1), "logit_scale": nn.Parameter(torch.tensor(0.7)), "warmth": nn.Parameter(some(1))}
    module = Module(gated, dense=dense(), head=dense(), a=some(4), b=some(4), **parts)
    yield from cases("weights", "single numbers and positions", module, x, batch=1)
    recurrent = Module(lambda self, x: self.gru(x)[0] * self.a.unsqueeze(0), gru=nn.GRU(4, 4, batch_first=True), a=some(4))
    for case in cases("weights", "folded constants", recurrent, x, batch=1, exporters=[True]):
        # The buffer and the initial state have new names, and are the only tensors of four elements.
        initializers = onnx.load_from_string(base64.b64decode(case["model"])).graph.initializer
        yield {**case, "buffers": [each.name for each in initializers if math.prod(each.dims) == 4]}


families = (gradient_cases, half_cases, angle_cases, batch_cases, weight_cases)
lines = [json.dumps(case, separators=(",", ":")) for family in families for case in family()]
(pathlib.Path(__file__).parent.parent / "tests" / "fixtures" / "onnx_exports.jsonl").write_text("\n".join(lines) + "\n")
