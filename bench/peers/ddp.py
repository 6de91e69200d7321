"""One rank of PyTorch's side in distributed.ts: DistributedDataParallel on Gloo, under an MPI launcher.

Usage: ddp.py cpu THREADS no JOB, where the first three are those of pytorch.py.
"""

import json
import math
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from pytorch import MODELS, Call, Settings, Tensors, load


class Loss(torch.nn.Module):
    def __init__(self, kind: str, settings: Settings, tensors: Tensors):
        super().__init__()
        self.model, self.settings = MODELS[kind], settings
        self.tensors = {name: torch.nn.Parameter(x) if x.requires_grad else x for name, x in tensors.items()}
        self.weights = torch.nn.ParameterList(x for x in self.tensors.values() if x.requires_grad)

    def forward(self, labels: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(self.model(self.tensors, self.settings).flatten(0, -2), labels.flatten())


def seconds(call: Call, count: int) -> float:
    dist.barrier()
    start = time.perf_counter()
    for _ in range(count):
        call()
    dist.barrier()
    return (time.perf_counter() - start) / count


def timing(workload: dict, job: dict) -> dict:
    settings, tensors = workload["settings"], load(workload["file"], True)
    # Its quickest settings for a model that is the same at every step.
    model = torch.nn.parallel.DistributedDataParallel(
        Loss(workload["kind"], settings, tensors), gradient_as_bucket_view=True, static_graph=True
    )
    rule = torch.optim.AdamW if settings.get("optimizer") == "adamw" else torch.optim.Adam
    optimizer = rule(model.parameters(), fused=True)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = model(tensors["y"])
        loss.backward()
        optimizer.step()
        return loss.detach()

    losses = [step().item() for _ in range(job["checkedSteps"])]
    count = torch.tensor(math.ceil(job["seconds"] / seconds(step, 3)))
    dist.broadcast(count, 0)
    return {"losses": losses, "step": seconds(step, int(count))}


def from_launcher(name: str) -> int:
    return int(os.environ.get(f"OMPI_COMM_WORLD_{name}") or os.environ[f"PMI_{name}"])


if __name__ == "__main__":
    job = json.loads(Path(sys.argv[4]).read_text())
    rendezvous = Path(job["rendezvous"]).as_uri()
    dist.init_process_group("gloo", rendezvous, rank=from_launcher("RANK"), world_size=from_launcher("SIZE"))
    timings = [timing(workload, job) for workload in job["workloads"]]
    if dist.get_rank() == 0:
        print(json.dumps(timings))
    dist.destroy_process_group()
