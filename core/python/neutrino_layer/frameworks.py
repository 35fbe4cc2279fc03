"""What is done when each framework has been imported. A step that fails is reported, and the program runs on."""

from __future__ import annotations

import importlib
import os
import sys
from types import ModuleType
from typing import NamedTuple

from . import frames, hook

ON_CPU_DEVICE = os.environ.get("NEUTRINO_DEVICE") == "cpu"


class Step(NamedTuple):
    module: str  # of this package
    function: str  # which is given the framework's module
    missing: str  # if it fails
    cpu_only: bool = False
    leaves_gap: bool = False  # a check may then pass what it would have caught


POOLED = "so a pool counts as one allocation, and an overrun within it is not seen"
REPEATS = "so benchmarks repeat their kernels, which is slow on the CPU device"

STEPS: dict[str, list[Step]] = {
    "torch": [
        Step("pytorch", "follow_operators", "so launches have no operator"),
        Step("pytorch", "follow_tensors", POOLED, leaves_gap=True),
        Step("pytorch", "follow_backward", "so the launches of a backward pass have no line"),
        Step("host_operators", "install", "so its operators cannot run on the CPU device", cpu_only=True),
        Step("cpu_device", "make_waits_interruptible", "so Ctrl-C waits for the running kernel", cpu_only=True),
    ],
    "torch._dynamo": [Step("pytorch", "hide_from_dynamo", "so torch.compile may warn of Neutrino's own functions")],
    "torch._inductor.runtime.benchmarking": [
        Step("benchmarks", "time_inductor_once", REPEATS, cpu_only=True),
        Step("inductor", "mark_trials", "so Inductor's trials are probed"),
    ],
    "torch._inductor.runtime.triton_heuristics": [
        Step("inductor", "describe_launches", "so Inductor's kernels have no tensors, configuration or source"),
    ],
    "triton": [
        Step("triton_kernels", "remember_lines", "so code from its library keeps the library's lines"),
        Step("triton_kernels", "follow_autotuner", "so its trials are probed, and variants have no configuration"),
        Step("benchmarks", "time_triton_once", REPEATS, cpu_only=True),
    ],
    "triton.backends.nvidia.driver": [Step("triton_kernels", "describe_launches", "so its tensors have no names")],
    "cupy": [
        Step("cupy_arrays", "follow_pools", POOLED, leaves_gap=True),
        Step("cupy_arrays", "compile_afresh", "so the kernels in its cache on disk may have no PTX"),
        Step("cupy_arrays", "describe_launches", "so its arrays have no names"),
    ],
    "numba.cuda": [Step("numba_kernels", "describe_launches", "so its arrays have no names")],
}


def _take(step: Step, name: str, module: ModuleType) -> None:
    try:
        getattr(importlib.import_module("." + step.module, __package__), step.function)(module)
    except Exception as error:
        framework = name.partition(".")[0]
        version = getattr(sys.modules.get(framework), "__version__", "")
        message = f"Neutrino does not understand {framework} {version} ({error}), {step.missing}"
        hook.notice(message, step.leaves_gap)


def attach(name: str, module: ModuleType) -> None:
    frames.read_stack()
    frames.add_package(sys.modules[name.partition(".")[0]])
    frames.add_package(module)
    for step in STEPS.get(name, []):
        if ON_CPU_DEVICE or not step.cpu_only:
            _take(step, name, module)
