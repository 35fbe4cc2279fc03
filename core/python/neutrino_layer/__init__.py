"""Tells Neutrino's hook what only the interpreter knows. It holds no analysis.

This module only watches imports. The rest of the package is loaded when the program imports a GPU framework.
"""

import sys

# Importing typing, or __future__, would slow every process down.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# The keys of frameworks.STEPS, which is not imported until one of them is.
WATCHED = frozenset(
    """torch torch._dynamo torch._inductor.runtime.benchmarking torch._inductor.runtime.triton_heuristics
    triton triton.backends.nvidia.driver cupy numba.cuda cuda.bindings pycuda tinygrad jax warp""".split()
)


class NotifyingLoader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: "ModuleSpec") -> None:
        self.spec = spec
        self.loader: Any = spec.loader

    def __getattr__(self, name: str) -> object:
        return getattr(self.loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        self.spec.loader = module.__loader__ = self.loader
        self.loader.exec_module(module)
        from . import frameworks

        frameworks.attach(self.spec.name, module)


class Watcher:
    def __init__(self) -> None:
        self.finding: set[str] = set()

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        # Another finder may ask all the others in its turn.
        if name not in WATCHED or name in self.finding:
            return None
        self.finding.add(name)
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next((found for found in specs if found is not None), None)
        finally:
            self.finding.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = NotifyingLoader(spec)  # type: ignore[assignment]
        return spec


def start() -> None:
    sys.meta_path.insert(0, Watcher())
