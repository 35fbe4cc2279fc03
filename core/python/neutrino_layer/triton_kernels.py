"""Triton's kernels: their tensors, their lines and their autotuner."""

from __future__ import annotations

import functools
import re
from types import ModuleType
from typing import Any

from . import hook, launches, lines

# In a label only where the configurations differ in them.
TUNED_OPTIONS = ("num_stages", "num_ctas", "maxnreg")
PARAMETER = re.compile(r"[\w$]+_param_(\d+)(?=,?$)", re.MULTILINE)


def _label(source: Any, metadata: Any) -> str | None:
    """From what was compiled, so that it is the same whether the autotuner ran or remembered its choice."""
    function = getattr(source, "fn", None)
    keys = getattr(function, "neutrino_tuned", None)
    if function is None or not keys:
        return None
    configuration = {}
    for key in keys:
        place = (function.arg_names.index(key),) if key in function.arg_names else None
        if place in source.constants:
            configuration[key] = getattr(source.constants[place], "value", source.constants[place])
        elif place is None and hasattr(metadata, key):
            configuration[key] = getattr(metadata, key)
    return launches.variant_label(metadata.name, configuration)


def describe_launches(driver: ModuleType) -> None:
    launcher = driver.CudaLauncher
    make, launch = launcher.__init__, launcher.__call__

    @functools.wraps(make)
    def make_described(self: Any, source: Any, metadata: Any, *others: object) -> None:
        make(self, source, metadata, *others)
        try:
            self.neutrino_kernel = launches.Kernel(map(str, source.signature), _label(source, metadata))
        except Exception as error:
            hook.notice(f"Neutrino does not understand this Triton's kernels ({error}), so tensors have no names")
            self.neutrino_kernel = launches.Kernel([])

    def launch_described(self: Any, *arguments: object, **options: object) -> object:
        _borrowed = self.neutrino_kernel.describe(arguments)
        try:
            return launch(self, *arguments, **options)
        finally:
            launches.forget()

    launcher.__init__, launcher.__call__ = make_described, launch_described


def _file_of(kernel: Any) -> str:
    """Empty for a kernel that was not compiled from a Python function."""
    try:
        return str(kernel.src.fn.fn.__code__.co_filename)
    except AttributeError:
        return ""


def _with_parameter_names(ptx: str, kernel: Any) -> str:
    """Notes each parameter's name beside its declaration, for nt.arg. A tuple or a descriptor takes several."""
    names = []
    for name, kind in getattr(getattr(kernel, "src", None), "signature", {}).items():
        if not isinstance(kind, str) or kind.startswith("tensordesc") or not str(name).isidentifier():
            break
        if kind != "constexpr":
            names.append(name)

    def with_name(found: re.Match[str]) -> str:
        return f"/* {names[int(found[1])]} */ {found[0]}" if int(found[1]) < len(names) else found[0]

    start = ptx.find(".entry")
    end = ptx.find(")", start)
    return ptx if start < 0 else ptx[:start] + PARAMETER.sub(with_name, ptx[start:end]) + ptx[end:]


def remember_lines(triton: ModuleType) -> None:
    compiled = triton.compiler.CompiledKernel
    load = compiled._init_handles

    @functools.wraps(load)
    def load_with_lines(self: Any) -> object:
        code = getattr(self, "asm", {})
        if getattr(self, "module", None) is None and "cubin" in code and "ptx" in code:
            lines.remember(
                code["cubin"], _with_parameter_names(code["ptx"], self), lines.moved_to(code["ptx"], _file_of(self))
            )
        return load(self)

    compiled._init_handles = load_with_lines


def _tuned_keys(configs: list[Any]) -> list[str]:
    keys = dict.fromkeys(key for config in configs for key in config.kwargs)
    varied = [key for key in TUNED_OPTIONS if len({getattr(config, key, None) for config in configs}) > 1]
    return [*keys, "num_warps", *varied]


def follow_autotuner(triton: ModuleType) -> None:
    autotuner = triton.runtime.Autotuner
    make, bench = autotuner.__init__, autotuner._bench

    @functools.wraps(make)
    def make_with_keys(self: Any, *arguments: object, **options: object) -> None:
        make(self, *arguments, **options)
        function, configs = getattr(self, "fn", None), getattr(self, "configs", [])
        while function is not None and not isinstance(function, triton.runtime.JITFunction):
            function = getattr(function, "fn", None)
        if function is not None and len(configs) > 1:
            function.neutrino_tuned = _tuned_keys(configs)

    autotuner.__init__, autotuner._bench = make_with_keys, launches.as_trial(bench)
