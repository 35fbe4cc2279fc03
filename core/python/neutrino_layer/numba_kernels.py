"""The arrays that numba's kernels are given."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from . import launches


def describe_launches(cuda: ModuleType) -> None:
    compiled = importlib.import_module(cuda.__name__ + ".dispatcher")._Kernel
    launch = compiled.launch

    @functools.wraps(launch)
    def launch_described(self: Any, args: Sequence[object], *others: object, **options: object) -> object:
        if not hasattr(self, "neutrino_kernel"):
            # A kernel that came from numba's cache has no Python function.
            code = getattr(getattr(self, "py_func", None), "__code__", None)
            self.neutrino_kernel = launches.Kernel(code.co_varnames[: len(args)] if code else [])
        _borrowed = self.neutrino_kernel.describe(args)
        try:
            return launch(self, args, *others, **options)
        finally:
            launches.forget()

    compiled.launch = launch_described
