"""The kernels that torch.compile generates: their tensors, their configurations and their source."""

from __future__ import annotations

import functools
import os
import re
import shutil
from types import ModuleType
from typing import Any

from . import hook, launches, lines

GENERATED = "raw/generated"
HASHED_FILE = re.compile(r"/(\w\w/c\w{51}\.py)$")


def mark_trials(benchmarking: ModuleType) -> None:
    for benchmarker in (benchmarking.TritonBenchmarker, benchmarking.InductorBenchmarker):
        benchmarker.benchmark_gpu = launches.as_trial(benchmarker.benchmark_gpu)


def _keep_source(path: str, kernel: str) -> str:
    """Inductor names a file by a hash of its text, the start of which tells kernels of one name apart."""
    kept = f"{GENERATED}/{kernel[:120]}-{os.path.basename(path)[1:7]}.py"
    os.makedirs(os.path.join(hook.RUN, GENERATED), exist_ok=True)
    shutil.copyfile(path, os.path.join(hook.RUN, kept))
    return kept


def _code_of(kernel: Any) -> tuple[bytes, str] | None:
    """A kernel that Inductor launches by itself has only the path of its cubin, in Triton's cache."""
    if hasattr(kernel, "asm"):
        return kernel.asm["cubin"], kernel.asm["ptx"]
    try:
        with open(kernel.cubin_path, "rb") as cubin, open(kernel.cubin_path[: -len("cubin")] + "ptx") as ptx:
            return cubin.read(), ptx.read()
    except (OSError, TypeError):
        return None


def _remember_source(code: tuple[bytes, str], name: str) -> str | None:
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    generated = os.path.join(cache_dir(), "")
    hook.add_library(generated)
    kept = []

    def rename(path: str) -> str:
        # Triton's cache may outlive Inductor's, and then names the file in a folder that is gone.
        hashed = HASHED_FILE.search(path)
        for copy in (generated + hashed[1], path) if hashed else ():
            if os.path.exists(copy):
                kept.append(_keep_source(copy, name))
                return kept[-1]
        return path

    lines.remember(*code, rename)
    return kept[0] if kept else None


def _label(result: Any) -> str:
    config = result.config
    # A template has its block sizes in its text.
    template = result.inductor_meta.get("config_args") or {}
    blocks = {key: value for key, value in template.items() if key.startswith("BLOCK")}
    configuration = {**blocks, **config.kwargs, "num_warps": config.num_warps}
    if config.num_stages != 1:
        configuration["num_stages"] = config.num_stages
    return launches.variant_label(result.kernel.name, configuration)


def _describe(result: Any, launcher: Any, code: tuple[bytes, str] | None) -> None:
    scope = launcher.__globals__
    source = _remember_source(code, result.kernel.name) if code else None
    # By its usual name, "<string>", it would pass for the user's code.
    launcher.__code__ = launcher.__code__.replace(co_filename="<inductor launcher>")
    of_triton = getattr(scope["runner"], "neutrino_kernel", None)
    if of_triton:
        of_triton.label, of_triton.source = _label(result), source
    else:
        kernel = launches.Kernel(result.neutrino_arguments, _label(result), source)
        scope["runner"] = launches.described(kernel, scope["runner"])


def _describing(make_launcher: Any) -> Any:
    @functools.wraps(make_launcher)
    def make_described(self: Any) -> object:
        def notice(error: Exception) -> None:
            hook.notice(f"Neutrino does not understand Inductor's kernels ({error}), so they have no tensors or source")

        # Loading the kernel forgets where its cubin is.
        code = None
        try:
            if not hasattr(self.kernel, "asm") and not self.kernel.cubin_path:
                self.reload_cubin_path()
            code = _code_of(self.kernel)
        except Exception as error:
            notice(error)
        launcher = make_launcher(self)
        try:
            _describe(self, launcher, code)
        except Exception as error:
            notice(error)
        return launcher

    return make_described


def describe_launches(heuristics: ModuleType) -> None:
    generate = heuristics.CompileResult._gen_launcher_code

    @functools.wraps(generate)
    def generate_noting_names(self: Any, scope: object, parameters: object, arguments: list[str]) -> object:
        self.neutrino_arguments = arguments
        return generate(self, scope, parameters, arguments)

    heuristics.CompileResult._gen_launcher_code = generate_noting_names
    for kind in (heuristics.StaticTritonCompileResult, heuristics.TritonCompileResult):
        kind.make_launcher = _describing(kind.make_launcher)
