"""More of what Triton emits for sm_90, each part checked against NumPy. Small whole numbers keep the sums exact."""

# Triton gives annotations a meaning of its own, so its kernels have none but tl.constexpr.
# ruff: noqa: ANN001, ANN201
import numpy as np
import triton
import triton.language as tl
from triton_device import Array, activate
from verdict import agrees

random = np.random.default_rng(1)


def small(*shape: int, dtype: type = np.float32) -> np.ndarray:
    return random.integers(-3, 4, shape).astype(dtype)


def expect(name: str, out: Array, expected: np.ndarray) -> None:
    np.testing.assert_array_equal(out.numpy(), expected, name)
    agrees(name, out.host)


@triton.jit
def dot(left, right, out, TYPE: tl.constexpr, SUMS: tl.constexpr):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(out + at, tl.dot(tl.load(left + at).to(TYPE), tl.load(right + at).to(TYPE), out_dtype=SUMS))


@triton.jit
def sort_and_scan(values, out):
    at = tl.arange(0, 256)
    tl.store(out + at, tl.cumsum(tl.sort(tl.load(values + at)), 0))


@triton.jit
def dot_by_descriptors(left, right, out, SPECIALISE: tl.constexpr):
    lefts = tl.make_tensor_descriptor(left, [256, 256], [256, 1], [128, 64])
    rights = tl.make_tensor_descriptor(right, [256, 256], [256, 1], [128, 64])
    row, column = tl.program_id(0) * 128, tl.program_id(1) * 128
    total = tl.zeros((128, 128), tl.float32)
    for first in tl.range(0, 256, 64, warp_specialize=SPECIALISE):
        total = tl.dot(lefts.load([row, first]), rights.load([column, first]).T, total)
    tl.make_tensor_descriptor(out, [256, 256], [256, 1], [128, 128]).store([row, column], total)


activate()
triton.set_allocator(lambda size, alignment, stream: Array(np.zeros(size, np.uint8)))

left, right = small(64, 64), small(64, 64)
for kind, sums in [
    (tl.bfloat16, tl.float32),
    (tl.float32, tl.float32),
    (tl.float8e4nv, tl.float32),
    (tl.int8, tl.int32),
]:
    out = Array(small(64, 64))
    dot[(1,)](Array(left), Array(right), out, kind, sums)
    expect(f"dot of {kind}", out, left @ right)

values, out = small(256), Array(small(256))
sort_and_scan[(1,)](Array(values), out)
expect("sort and scan", out, np.cumsum(np.sort(values)))

left, right = small(256, 256, dtype=np.float16), small(256, 256, dtype=np.float16)
for name, specialise, blocks in [("specialised warps", True, 1), ("clusters", False, 2)]:
    out = Array(small(256, 256))
    dot_by_descriptors[(2, 2)](Array(left), Array(right), out, specialise, num_ctas=blocks)
    expect(name, out, left.astype(np.float32) @ right.T)
