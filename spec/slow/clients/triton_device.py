"""Lets Triton launch kernels without PyTorch, on arrays that are copied from and to NumPy."""

import ctypes

import numpy as np
import triton
import triton.language as tl
from triton.backends.nvidia.driver import CudaDriver, CudaLauncher, CudaUtils

cuda = ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    status = getattr(cuda, name)(*arguments)
    if status != 0:
        raise RuntimeError(f"{name} failed with {status}")


class Array:
    """Device memory, with the two members that Triton asks of a tensor."""

    def __init__(self, host: np.ndarray) -> None:
        self.host = np.array(host, order="C")
        self.dtype = getattr(tl, host.dtype.name)
        self.address = ctypes.c_uint64()
        self.size = ctypes.c_size_t(host.nbytes)
        call("cuMemAlloc_v2", ctypes.byref(self.address), self.size)
        call("cuMemcpyHtoD_v2", self.address, ctypes.c_void_p(self.host.ctypes.data), self.size)

    def data_ptr(self) -> int:
        return self.address.value

    def numpy(self) -> np.ndarray:
        call("cuMemcpyDtoH_v2", ctypes.c_void_p(self.host.ctypes.data), self.address, self.size)
        return self.host


def time_once(launch: object, quantiles: list[float]) -> list[float]:
    """A `do_bench` for the autotuner. One run is enough where the clock is a deterministic model."""
    events, elapsed = [ctypes.c_void_p(), ctypes.c_void_p()], ctypes.c_float()
    for event in events:
        call("cuEventCreate", ctypes.byref(event), 0)
    call("cuEventRecord", events[0], None)
    launch()
    call("cuEventRecord", events[1], None)
    call("cuEventSynchronize", events[1])
    call("cuEventElapsedTime", ctypes.byref(elapsed), *events)
    return [elapsed.value] * len(quantiles)


class Driver(CudaDriver):
    def __init__(self) -> None:
        context, major, minor = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
        call("cuInit", 0)
        call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        call("cuCtxSetCurrent", context)
        call("cuDeviceComputeCapability", ctypes.byref(major), ctypes.byref(minor), 0)
        self.utils = CudaUtils()
        self.launcher_cls = CudaLauncher
        self.get_device_capability = lambda device: (major.value, minor.value)
        self.get_current_device = lambda: 0
        self.set_current_device = lambda device: None
        self.get_current_stream = lambda device: 0


def activate() -> None:
    triton.runtime.driver.set_active(Driver())
