"""PyTorch's side of the benchmark: channels-last, fused Adam, TF32 off.

Usage: pytorch.py cpu|cuda THREADS yes|no, where the last says whether to run torch.compile too.
"""

import functools
import gc
import json
import math
import os
import sys
import time
from collections.abc import Callable

import single_ops
import torch
import torch.nn.functional as F
from architectures import ARCHITECTURES, Settings, Tensors, conv_norm, dense, layer_norm, transformer_block
from exported import exported
from safetensors.torch import load_file
from torch import Tensor

Call = Callable[[], Tensor]

device = sys.argv[1]
torch.set_num_threads(int(sys.argv[2]))
compiles = sys.argv[3] == "yes"
torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = False
torch.backends.cuda.matmul.allow_tf32 = False


def load(file: str, trains: bool) -> Tensors:
    """Gabbro's tensors in PyTorch's layouts."""
    tensors = {}
    for name, value in load_file(file).items():
        value = value.to(device)
        if value.dim() == 4:
            order = (3, 2, 0, 1) if name.endswith("kernel") else (0, 3, 1, 2)
            value = value.permute(order).clone(memory_format=torch.channels_last)
        elif name.endswith("kernel"):
            value = value.permute(*reversed(range(value.dim()))).contiguous()
        if not value.is_floating_point():
            value = value.long()
        elif trains and name != "x" and not name.endswith(("mean", "variance")):
            value = value.float().requires_grad_()
        tensors[name] = value
    return tensors


def mlp(t: Tensors, _: Settings) -> Tensor:
    return dense(t, "head", dense(t, "second", dense(t, "first", t["x"]).relu_()).relu_())


def cnn(t: Tensors, _: Settings) -> Tensor:
    x = t["x"]
    for name in ("first", "second"):
        x = F.max_pool2d(F.conv2d(x, t[f"{name}.kernel"], t[f"{name}.bias"]).relu_(), 2)
    return dense(t, "head", dense(t, "hidden", x.permute(0, 2, 3, 1).flatten(1)).relu_())


def resnet18_train(t: Tensors, _: Settings) -> Tensor:
    x = F.max_pool2d(conv_norm(t, "stem", t["x"], 2).relu_(), 3, 2, 1)
    for block in range(8):
        widens = f"{block}.shortcut.kernel" in t
        shortcut = conv_norm(t, f"{block}.shortcut", x, 2) if widens else x
        inner = conv_norm(t, f"{block}.first", x, 2 if widens else 1).relu_()
        x = conv_norm(t, f"{block}.second", inner, 1).add_(shortcut).relu_()
    return dense(t, "head", x.mean((2, 3)))


def lstm(t: Tensors, settings: Settings) -> Tensor:
    return dense(t, "head", settings["layer"](F.embedding(t["x"], t["tokens"]))[1][0][0])


def embedding(t: Tensors, _: Settings) -> Tensor:
    return dense(t, "head", F.embedding(t["x"], t["tokens"], sparse=True))


def adopt_recurrent_weights(t: Tensors) -> torch.nn.LSTM:
    """A module, so that cuDNN has its weights in one block. Its second bias stays 0."""
    features, units = t["input.kernel"].shape[1], t["recurrent.kernel"].shape[1]
    layer = torch.nn.LSTM(features, units, batch_first=True, device=device)
    layer.bias_hh_l0.requires_grad_(False).zero_()
    for name, weight in {
        "input.kernel": layer.weight_ih_l0,
        "recurrent.kernel": layer.weight_hh_l0,
        "input.bias": layer.bias_ih_l0,
    }.items():
        weight.data.copy_(t[name])
        t[name] = weight
    return layer


def gpt(t: Tensors, settings: Settings) -> Tensor:
    x = F.embedding(t["x"], t["tokens"]) + t["positions"]
    for block in range(int(settings["blocks"])):
        x = transformer_block(t, block, x, settings["heads"], causal=True)
    return F.linear(layer_norm(t, "final", x), t["tokens"])


def llama(t: Tensors, settings: Settings) -> Tensor:
    """The residual stream is bf16, as Gabbro's is. Autocast alone would leave it f32."""
    half = settings["width"] // settings["heads"] // 2
    speeds = (torch.arange(half, device=device) * (-math.log(10_000) / half)).exp()
    angles = torch.arange(settings["context"], device=device)[:, None] * speeds
    cosines, sines = angles.cos(), angles.sin()

    def rope(x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return torch.cat([first * cosines - second * sines, first * sines + second * cosines], -1).to(x.dtype)

    def rms_norm(name: str, x: Tensor) -> Tensor:
        with torch.autocast(device, enabled=False):
            return F.rms_norm(x, x.shape[-1:], t[f"{name}.weight"].to(x.dtype), 1e-5)

    x = F.embedding(t["x"], t["tokens"]).bfloat16()
    for block in range(settings["blocks"]):
        h = rms_norm(f"{block}.norm1", x)
        q, k, v = (dense(t, f"{block}.{name}", h).unflatten(-1, (-1, 2 * half)).transpose(1, 2) for name in "qkv")
        attended = F.scaled_dot_product_attention(rope(q), rope(k), v, is_causal=True).transpose(1, 2).flatten(2)
        x = x + dense(t, f"{block}.merge", attended)
        h = rms_norm(f"{block}.norm2", x)
        x = x + dense(t, f"{block}.down", F.silu(dense(t, f"{block}.gate", h)) * dense(t, f"{block}.up", h))
    return dense(t, "head", rms_norm("final", x))


def matmul(t: Tensors, settings: Settings) -> Tensor:
    a, b = (t[name].t() if settings["transposed"] == name else t[name] for name in "ab")
    return a @ b


def one_query(t: Tensors, settings: Settings) -> Tensor:
    query = t["query"][None]
    for keys, values in zip(*(t[name].unflatten(0, (settings["layers"], 1, -1)) for name in ("keys", "values"))):
        query = F.scaled_dot_product_attention(query, keys, values, enable_gqa=True)
    return query


MODELS = {model.__name__: model for model in (mlp, cnn, resnet18_train, lstm, embedding, gpt, llama, *ARCHITECTURES)}
KERNELS: dict[str, Callable[[Tensors, Settings], Tensor]] = {
    "matmul": matmul,
    "one_query": one_query,
    "multiply": lambda t, _: t["a"] * t["b"],
    "conv": lambda t, _: F.conv2d(t["x"], t["kernel"], padding=1).permute(0, 2, 3, 1),
}


def compiled(call: Call, t: Tensors) -> Call:
    """With fixed addresses, or each replay of its CUDA graphs would copy the weights in."""
    for each in t.values():
        torch._dynamo.mark_static_address(each)
    inner = torch.compile(call, mode="reduce-overhead", dynamic=False)

    def outer() -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        return inner()

    return outer


def training_step(kind: str, settings: Settings, t: Tensors, compile_loss: bool = False) -> Call:
    if kind == "lstm":
        settings = {**settings, "layer": adopt_recurrent_weights(t)}
    weights = [each for each in t.values() if each.requires_grad]
    if settings.get("optimizer") == "sgd":
        optimizer = torch.optim.SGD(weights, lr=0.1)
    else:
        rule = torch.optim.AdamW if settings.get("optimizer") == "adamw" else torch.optim.Adam
        optimizer = rule(weights, fused=True, capturable=device == "cuda")

    def plain_loss() -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=settings.get("dtype") == "bf16", cache_enabled=False):
            return F.cross_entropy(MODELS[kind](t, settings).flatten(0, -2), t["y"].flatten())

    forward = compiled(plain_loss, t) if compile_loss else plain_loss

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = forward()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def peak_bytes(step: Call, t: Tensors, settings: Settings) -> int:
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        step()
        return torch.cuda.max_memory_allocated()
    for each in t.values():
        each.grad = None
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    live = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        live += event.nbytes()
        peak = max(peak, live)
    # A parameter has Adam's two moments beside it.
    copies = 1 if settings.get("optimizer") == "sgd" else 3
    return peak + sum(each.nbytes * (copies if each.requires_grad else 1) for each in t.values())


def recorded(step: Call) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def sampled(output: Tensor, request: dict) -> list[float]:
    return output.flatten()[:: math.ceil(output.numel() / request["checkedElements"]) | 1].float().tolist()


def prepare_inference(request: dict) -> tuple[dict[str, Callable], dict[str, dict]]:
    """Each call takes its inputs from the host, and brings its output back."""
    with open(request["file"]) as file:
        host = {
            x["name"]: torch.tensor(x["values"], dtype=getattr(torch, x["type"])).view(x["shape"])
            for x in json.load(file)
        }
    model = exported(request["settings"]["name"], host, request["settings"]["model"]).to(device)
    inputs = [
        x.to(device, memory_format=torch.channels_last if x.dim() == 4 else torch.preserve_format)
        for x in host.values()
    ]
    output = model(*inputs)

    def forward() -> Tensor:
        return output.copy_(model(*inputs))

    def round_trip(compute: Callable) -> Call:
        def call() -> Tensor:
            for target, source in zip(inputs, host.values()):
                target.copy_(source)
            compute()
            return output.cpu()

        return call

    calls = {"": round_trip(forward)}
    if device == "cuda" and request["settings"]["name"] != "bert":  # transformers reads the mask on the host.
        calls["CUDA graph"] = round_trip(recorded(forward))
    return calls, {mode: {"check": sampled(call(), request)} for mode, call in calls.items()}


def prepare(request: dict) -> tuple[dict[str, Callable], dict[str, dict]]:
    if request["kind"] == "op":
        return single_ops.prepare(request, device)
    kind, settings = request["kind"], request["settings"]
    if kind == "onnx":
        return prepare_inference(request)
    if device == "cpu" and settings.get("dtype") == "bf16" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return {}, {"": {"failure": "it has no tuned bf16 products for this processor, and would take minutes"}}
    t = load(request["file"], kind in MODELS)
    if kind in KERNELS:
        calls = {"": functools.partial(KERNELS[kind], t, settings)}
        check = sampled(calls[""](), request)
        if device == "cuda" and "repeats" in request:
            calls["CUDA graph"] = recorded(calls[""])
        return calls, {mode: {"check": check} for mode in calls}
    step = training_step(kind, settings, t)
    check = [step().item() for _ in range(request["checkedSteps"])]
    calls, answer = {"": step}, {"": {"check": check, "peakBytes": peak_bytes(step, t, settings)}}
    if device == "cuda":
        calls["CUDA graph"], answer["CUDA graph"] = recorded(step), {"check": check}
    if compiles:
        try:
            fresh = training_step(kind, settings, load(request["file"], True), compile_loss=True)
            answer["compiled"] = {"check": [fresh().item() for _ in range(request["checkedSteps"])]}
            calls["compiled"] = fresh
        except Exception as error:  # It needs a C compiler, and on a GPU Triton.
            answer["compiled"] = {"failure": repr(error)[:500]}
    return calls, answer


def seconds(call: Callable, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def serve() -> None:
    # Whatever a compiler prints must stay out of the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    torch.zeros(1, device=device)
    print(json.dumps(torch.__version__), file=answers, flush=True)
    calls: dict[str, Callable] = {}
    for line in sys.stdin:
        request = json.loads(line)
        if "kind" in request:
            calls.clear()
            if request["kind"] != "op":  # Those are thousands, and each is timed for less than this takes.
                if compiles:
                    torch.compiler.reset()
                gc.collect()
            try:
                calls, answer = prepare(request)
            except Exception as error:  # The next row may still run.
                answer = {"": {"failure": repr(error)[:500]}}
            print(json.dumps(answer), file=answers, flush=True)
        else:
            print(json.dumps(seconds(calls[request["mode"]], request["calls"])), file=answers, flush=True)


if __name__ == "__main__":
    serve()
