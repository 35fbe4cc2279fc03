"""PyTorch's stock CUDA wheel: with `triton` it holds the tensors of Triton's kernels, and `own` tries its own."""

import sys

import numpy as np
import torch
import triton_kernels
from verdict import agrees


class Tensor:
    """Stands in for triton_device.Array, with PyTorch's allocator, copies and stream, and Triton's stock driver."""

    def __init__(self, host: np.ndarray) -> None:
        source = torch.from_numpy(host)
        self.tensor = torch.empty_like(source.cuda())
        self.tensor.copy_(source.pin_memory(), non_blocking=True)
        self.dtype, self.data_ptr = self.tensor.dtype, self.tensor.data_ptr

    def numpy(self) -> np.ndarray:
        self.host = self.tensor.cpu().numpy()
        return self.host


if sys.argv[1] == "triton":
    triton_kernels.Array = Tensor
    for name in ["add", "softmax", "layer_norm", "matmul", "attention"]:
        agrees(name, getattr(triton_kernels, "check_" + name)())
else:
    try:
        torch.ones(8).cuda().mul_(2)
    except RuntimeError as error:
        print(str(error).splitlines()[0])
