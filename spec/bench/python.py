"""Prints what a Triton launch takes on the host, or a step of training a small GPT on each device."""

import sys
import time

import torch
import torch.nn.functional as F
import triton
import triton.language as tl


@triton.jit
def add(left, right, out, count, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(left + at) + tl.load(right + at), mask=at < count)


def launch():
    """The thread's own CPU time, which leaves out the CPU device's work. Batches stay within the driver's queue."""
    tensors, best = [torch.empty(4, 8, device="cuda") for _ in range(3)], float("inf")
    for _ in range(40):
        started = time.thread_time()
        for _ in range(500):
            add[(1,)](*tensors, 32, BLOCK=32)
        best = min(best, (time.thread_time() - started) / 500)
        torch.cuda.synchronize()
    print(best)


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = torch.nn.ModuleList(torch.nn.LayerNorm(128) for _ in range(2))
        self.project, self.mix = torch.nn.Linear(128, 384), torch.nn.Linear(128, 128)
        self.feed = torch.nn.Sequential(torch.nn.Linear(128, 512), torch.nn.GELU(), torch.nn.Linear(512, 128))

    def forward(self, inputs):
        heads = self.project(self.norms[0](inputs)).unflatten(2, (3, 2, 64)).permute(2, 0, 3, 1, 4)
        inputs = inputs + self.mix(F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2))
        return inputs + self.feed(self.norms[1](inputs))


def step():
    for device in ("cpu", "cuda"):
        layers = torch.nn.Embedding(256, 128), Block(), Block(), torch.nn.LayerNorm(128), torch.nn.Linear(128, 256)
        model, tokens = torch.nn.Sequential(*layers).to(device), torch.randint(256, (2, 64), device=device)
        optimizer, times = torch.optim.AdamW(model.parameters()), []
        for _ in range(10):
            started = time.perf_counter()
            optimizer.zero_grad()
            F.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
            optimizer.step()
            times.append(time.perf_counter() - started)
        print(min(times), times[0])


globals()[sys.argv[1]]()
