"""CuPy's memory pools, and the arrays that its raw kernels are given."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from . import hook, launches


def follow_pools(cupy: ModuleType) -> None:
    """CuPy's hooks hold for one thread only. So its pools get a subclass, which enters one in each thread that it
    serves. A piece that another thread frees stays listed until its memory is used again."""

    class FreeHook(cupy.cuda.MemoryHook):  # type: ignore[name-defined]
        name = "neutrino"

        def free_preprocess(self, **block: int) -> None:
            hook.remove_piece(block["mem_ptr"])

    this_thread = threading.local()

    class MemoryPool(cupy.cuda.MemoryPool):  # type: ignore[name-defined]
        def malloc(self, size: int) -> object:
            if not hasattr(this_thread, "free_hook"):
                this_thread.free_hook = FreeHook().__enter__()
            pointer = super().malloc(size)
            hook.add_piece(pointer.ptr, size)
            return pointer

    default = cupy.get_default_memory_pool()
    if cupy.cuda.get_allocator() == default.malloc:
        pool = MemoryPool()
        cupy._default_memory_pool = pool  # type: ignore[attr-defined]
        cupy.cuda.set_allocator(pool.malloc)
    cupy.cuda.MemoryPool = MemoryPool


def compile_afresh(_cupy: ModuleType) -> None:
    """CuPy's cache on disk holds cubins without their PTX, which the hook sees only as NVRTC compiles it."""
    os.environ.setdefault("CUPY_CACHE_IN_MEMORY", "1")


def _parameter_names(code: str, name: str, count: int) -> list[str]:
    """From the kernel's signature where that is plainly written, else by position."""
    code = re.sub(r"//[^\n]*|/\*.*?\*/", "", code, flags=re.DOTALL)
    signature = re.search(rf"\b{re.escape(name.partition('<')[0])}\s*\(([^()]*)\)\s*\{{", code)
    names = re.findall(r"(\w+)\s*(?:\[[^]]*\]\s*)*(?:,|$)", signature[1].strip()) if signature else []
    return names if len(names) == count else [f"arg {position}" for position in range(1, count + 1)]


def describe_launches(cupy: ModuleType) -> None:
    plain: Any = cupy.RawKernel

    class AnyRawKernel(type):
        """Those that CuPy makes itself, as for a module's functions, are of its own class."""

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, plain) if cls is RawKernel else super().__instancecheck__(instance)

    class RawKernel(plain, metaclass=AnyRawKernel):
        neutrino_kernel: launches.Kernel | None = None

        def __call__(self, grid: object, block: object, args: Sequence[object], **options: object) -> object:
            if self.neutrino_kernel is None:
                self.neutrino_kernel = launches.Kernel(_parameter_names(self.code or "", self.name, len(args)))
            _borrowed = self.neutrino_kernel.describe(args)
            try:
                return super().__call__(grid, block, args, **options)
            finally:
                launches.forget()

    # Pickle finds a class by these.
    RawKernel.__module__, RawKernel.__qualname__ = "cupy", "RawKernel"
    cupy.RawKernel = RawKernel  # type: ignore[attr-defined]
