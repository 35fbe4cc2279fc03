"""On the CPU device a time is modelled and the same each time, so a benchmark runs its function once."""

from __future__ import annotations

import functools
import inspect
import math
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import cpu_device, launches

HOST_TIME_MS = 1e6


def _host_operators_run() -> int:
    return getattr(sys.modules.get(__package__ + ".host_operators"), "calls", 0)


def time_once(function: Callable[[], object], grad_to_none: list[Any] | None) -> float:
    """In milliseconds. It is NaN if the host did all the work, as that has no modelled time."""
    import torch

    for tensor in grad_to_none or []:
        tensor.grad = None
    device = torch.cuda.current_device()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda.synchronize()
    trials, kernels, operators = launches.trials_made, cpu_device.kernels_run(device), _host_operators_run()
    start.record()
    function()
    end.record()
    torch.cuda.synchronize()
    if launches.trials_made != trials:
        # That was the time of tuning. The function may tune every time, so this must not repeat for ever.
        start.record()
        function()
        end.record()
        torch.cuda.synchronize()
    on_host_alone = _host_operators_run() != operators and cpu_device.kernels_run(device) == kernels
    return math.nan if on_host_alone else start.elapsed_time(end) or math.nan


def _once(do_bench: Callable[..., object]) -> Callable[..., object]:
    signature = inspect.signature(do_bench)

    @functools.wraps(do_bench)
    def bench_once(*arguments: object, **options: object) -> object:
        given = signature.bind(*arguments, **options).arguments
        time, quantiles = time_once(given["fn"], given.get("grad_to_none")), given.get("quantiles")
        if quantiles is not None:
            return [time] * len(quantiles) if len(quantiles) > 1 else time
        return [time] if given.get("return_mode") == "all" else time

    return bench_once


def time_triton_once(triton: ModuleType) -> None:
    testing = triton.testing
    testing.do_bench, testing.do_bench_cudagraph = _once(testing.do_bench), _once(testing.do_bench_cudagraph)

    def tune_afresh(self: object, key: object, configs: object, tune: Callable[[], None]) -> bool:
        """A winner of the model's must not reach a cache that a GPU's runs share."""
        tune()
        return False

    triton.runtime.Autotuner.check_disk_cache = tune_afresh


def time_inductor_once(benchmarking: ModuleType) -> None:
    def benchmark_gpu(self: object, function: Callable[[], object], *_: object, **options: Any) -> object:
        time = time_once(function, options.get("grad_to_none"))
        # A candidate that ran on the host loses to any kernel, but is not taken to have failed.
        time = HOST_TIME_MS if math.isnan(time) else time
        return [time] if options.get("return_mode") == "all" else time

    benchmarking.TritonBenchmarker.benchmark_gpu = benchmarking.InductorBenchmarker.benchmark_gpu = benchmark_gpu
    # As for Triton.
    benchmarking.inductor_config.autotune_local_cache = False
