# A Triton kernel whose store has no mask. docs/python.md finds the overrun.
import torch
import triton
import triton.language as tl


@triton.jit
def scale(x, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, mask=at < count)
    tl.store(out + at, 2 * values)


x = torch.ones(1100, device="cuda")
out = torch.empty_like(x)
scale[(2,)](x, out, 1100, BLOCK=1024)
print("the sum is", out.sum().item())
