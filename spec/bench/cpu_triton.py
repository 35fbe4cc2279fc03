"""Times the clients' Triton kernels, on the CPU device or, with TRITON_INTERPRET=1, in Triton's interpreter.

Prints a line for each: its name, the least CPU seconds of a launch, and the sum of its output's magnitudes.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import triton.language as tl

sys.path.insert(0, str(Path(__file__).parents[1] / "slow" / "clients"))
import triton_device
from triton_kernels import add, attention, layer_norm, matmul, normal, softmax

ROUNDS = 5


class HostArray:
    def __init__(self, host: np.ndarray) -> None:
        self.host, self.dtype = host, getattr(tl, host.dtype.name)

    def data_ptr(self) -> int:
        return self.host.ctypes.data

    def numpy(self) -> np.ndarray:
        return self.host


def interpret_in_place() -> None:
    """The interpreter copies PyTorch's tensors to the host and back. These arrays are there already."""
    from triton.runtime.interpreter import GridExecutor

    GridExecutor._init_args_hst = lambda self, arguments, keywords: (arguments, keywords)
    GridExecutor._restore_args_dev = lambda *arguments: None


def measure(name: str, launch: Callable, inputs: list[np.ndarray], *scalars: float) -> None:
    array = HostArray if interpreted else triton_device.Array
    arrays, times = [array(host) for host in [*inputs, np.zeros(inputs[0].shape, np.float32)]], []
    # The first round compiles.
    for _ in range(1 + ROUNDS):
        start = time.process_time()
        launch(*arrays, *scalars)
        if not interpreted:
            triton_device.call("cuCtxSynchronize")
        times.append(time.process_time() - start)
    print(name, min(times[1:]), np.abs(arrays[-1].numpy()).sum(dtype=np.float64), sep="\t")


interpreted = os.environ.get("TRITON_INTERPRET") == "1"
if interpreted:
    interpret_in_place()
else:
    triton_device.activate()

half = np.float16
measure("add, 1 Mi", add[(1024,)], [normal(2**20), normal(2**20)], 2**20, 1024)
measure("softmax, 512 x 1000", softmax[(512,)], [normal(512, 1000)], 1000, 1024)
measure("layer norm, 512 x 1000", layer_norm[(512,)], [normal(512, 1000, dtype=half), normal(1000)], 1000, 1024)
measure("matmul, 512^3", matmul.fn[(4, 8)], [normal(512, 512, dtype=half) for _ in range(2)], 512, 128, 64)
measure(
    "attention, 2 x 1024", attention[(16, 2)], [normal(2, 1024, 64, dtype=half) for _ in range(3)], 1024, 0.125, 64, 64
)
