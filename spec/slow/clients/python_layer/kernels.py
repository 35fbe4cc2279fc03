"""Triton kernels on PyTorch's tensors. The argument names a case. The specs find lines by their comments."""

import os
import signal
import sys
import threading
import time

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def add(left, right, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    tl.store(out + at, tl.load(left + at, mask=inside) + tl.load(right + at, mask=inside), mask=inside)


def added(left, right):
    out = torch.empty_like(left)
    add[(triton.cdiv(out.numel(), 256),)](left, right, out, out.numel(), BLOCK=256)  # launches add
    return out


@triton.jit
def shift(source, out, offset, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + offset + at, tl.load(source + at))  # shifted store


def tensors():
    left, right = torch.randn(4, 256, device="cuda"), torch.randn(4, 256, device="cuda", dtype=torch.float16)
    torch.testing.assert_close(added(left, right), left + right)


def views():
    whole = torch.randn(3, 1024, device="cuda")
    add[(4,)](whole[0], whole[1], whole[2], 1024, BLOCK=256)
    torch.testing.assert_close(whole[2], whole[0] + whole[1])


def overrun():
    """The neighbour begins where the output ends, and is an argument too."""
    out, source = torch.zeros(2, 64, device="cuda"), torch.ones(128, device="cuda")
    assert source.data_ptr() == out.data_ptr() + 512
    shift[(1,)](source, out, 5, BLOCK=128)


def half_written():
    """The pool hands out the same block again, and only half of it is written this time."""
    out = torch.empty(128, device="cuda")
    for source in torch.ones(128, device="cuda") + 1, torch.empty_like(out).zero_(), torch.arange(128.0).cuda():
        shift[(1,)](source, out, 0, BLOCK=128)
    address = source.data_ptr()
    del source
    source = next(each for each in [torch.empty_like(out) for _ in range(8)] if each.data_ptr() == address)
    source[:64] = out[:64]
    torch.empty_like(out).fill_(1)
    shift[(1,)](source, out, 0, BLOCK=128)


def into_padding():
    source, out = torch.ones(128, device="cuda"), torch.zeros(127, device="cuda")
    shift[(1,)](source, out, 0, BLOCK=128)


@triton.jit
def follow(table, BLOCK: tl.constexpr):
    target = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(target + tl.arange(0, BLOCK), 1.0)


def pointer_table():
    live, dead = torch.zeros(128, device="cuda"), torch.zeros(128, device="cuda")
    table = torch.tensor([live.data_ptr(), dead.data_ptr()], device="cuda")
    del dead
    follow[(2,)](table, BLOCK=128)


@triton.jit
def ratio(top, bottom, out, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(out + at, tl.load(top + at) / tl.load(bottom + at))  # divides


@triton.jit
def column(matrix, out, rows, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(matrix + at * rows))  # strided load


def findings():
    top, bottom = torch.ones(2, 8, 512, device="cuda", dtype=torch.float16)
    top[5, 301] = bottom[5, 301] = 0
    ratio[(8,)](top, bottom, torch.empty_like(top), WIDTH=512)
    column[(1,)](torch.ones(128, 64, device="cuda"), torch.empty(128, device="cuda"), 64, BLOCK=128)


@triton.jit
def double_tile(source, out):
    out.store([0, 0], source.load([0, 0]) * 2)


def descriptors():
    source, out = torch.randn(32, 32, device="cuda"), torch.empty(32, 32, device="cuda")
    double_tile[(1,)](*(TensorDescriptor.from_tensor(each, [32, 32]) for each in (source, out)))
    assert torch.equal(out, source * 2)


def callers():
    @torch.library.custom_op("spec::twice", mutates_args=())
    def twice(values: torch.Tensor) -> torch.Tensor:
        return added(values, values)

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(_, values):
            return values * 2

        @staticmethod
        def backward(_, upstream):
            return twice(upstream.contiguous())

    values = torch.ones(256, device="cuda", requires_grad=True)
    for _ in range(3):
        twice(values.detach())
    Double.apply(values).sum().backward()
    assert torch.equal(values.grad, torch.full_like(values, 2))
    for _ in range(2):
        shift[(1,)](values, torch.empty_like(values), 0, BLOCK=256)  # launches shift
    thread = threading.Thread(target=lambda: shift[(1,)](values, values.grad, 0, BLOCK=256))  # in a thread
    thread.start()
    thread.join()


def graphs():
    """The sum in the middle is freed during the capture, and written by each replay."""
    values, graph = torch.ones(1024, device="cuda"), torch.cuda.CUDAGraph()
    added(values, values)
    with torch.cuda.graph(graph):
        out = added(added(values, values) * 3, values)
    for value in (2, 5):
        values.fill_(value)
        graph.replay()
        assert torch.equal(out, torch.full_like(out, 7 * value))


@triton.jit
def spread(values):
    return values - tl.max(values, 0)  # inlines max


@triton.jit
def total(source, out, BLOCK: tl.constexpr):
    values = spread(tl.load(source + tl.arange(0, BLOCK)))
    tl.store(out, tl.sum(values * values, 0))  # inlines sum


def inlined():
    source, out = torch.randn(128, device="cuda"), torch.empty(1, device="cuda")
    total[(1,)](source, out, BLOCK=128)
    torch.testing.assert_close(out[0], (source - source.max()).square().sum())


@triton.autotune([triton.Config({"BLOCK": block}, num_warps=4) for block in (128, 512, 16384)], key=["count"])
@triton.jit
def fill(out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, at, mask=at < count)


def autotuned():
    out = torch.empty(16384, device="cuda", dtype=torch.int32)
    for _ in range(2):
        fill[lambda config: (16384 // config["BLOCK"],)](out, 16384)
    assert torch.equal(out.cpu(), torch.arange(16384, dtype=torch.int32))
    print(fill.best_config.kwargs["BLOCK"])


def benchmarks():
    values = torch.ones(1024, device="cuda")
    print(torch.cuda.get_device_properties(0).multi_processor_count)
    print(*triton.testing.do_bench(lambda: added(values, values), quantiles=[0.2, 0.8]))
    print(triton.testing.do_bench(lambda: values + values))


def endless():
    values = torch.ones(1024, device="cuda")
    while True:
        added(values, values)


@triton.jit
def spin(flag):
    while tl.load(flag, volatile=True) == 0:
        pass


def interrupted():
    """Ctrl-C comes while the program waits for a kernel that never ends."""
    values, flag = torch.ones(1024, device="cuda"), torch.zeros(1, device="cuda", dtype=torch.int32)
    for _ in range(3):
        added(values, values)
    torch.cuda.synchronize()
    spin[(1,)](flag)
    threading.Timer(0.2, os.kill, (os.getppid(), signal.SIGINT)).start()
    started = time.monotonic()
    try:
        torch.cuda.synchronize()
    finally:
        print("waited", time.monotonic() - started >= 0.1)


if __name__ == "__main__":
    for case in sys.argv[1:]:
        globals()[case]()
