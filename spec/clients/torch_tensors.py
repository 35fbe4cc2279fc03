"""PyTorch's stock CUDA wheel holds the tensors of a Triton kernel. Its own kernels have no PTX to run."""

import torch
from triton_kernels import add

left, right = torch.randn(5000), torch.randn(5000)
on_device = left.cuda(), right.pin_memory().cuda(non_blocking=True)
out = torch.empty_like(on_device[0])
add[(5,)](*on_device, out, 5000, 1024)
torch.cuda.synchronize()
assert torch.equal(out.cpu(), left + right)
print("add agrees on", torch.cuda.get_device_name())

try:
    out.mul_(2)
except RuntimeError as error:
    print(str(error).splitlines()[0])
