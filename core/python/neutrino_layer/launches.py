"""Describes a launch to the hook for as long as a framework's launcher runs."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from . import hook

Result = TypeVar("Result")

# A tensor's type, sizes, strides in elements, and bytes in an element.
Layout = tuple[Any, Sequence[int], Sequence[int], int]
# Gives a value's address and layout.
Reader = Callable[[Any], tuple[int, Layout]]

MOST_DESCRIPTIONS = 4096


def _read_torch(tensor: Any) -> tuple[int, Layout]:
    return tensor.data_ptr(), (tensor.dtype, tensor.shape, tensor.stride(), tensor.itemsize)


def _read_wrapped(wrapper: Any) -> tuple[int, Layout]:
    """Triton's tensor descriptors and reinterpreted tensors."""
    return _read_torch(wrapper.base)


def _read_interface(array: Any) -> tuple[int, Layout]:
    size = array.dtype.itemsize
    strides = tuple([stride // size for stride in array.strides])
    return array.__cuda_array_interface__["data"][0], (array.dtype, array.shape, strides, size)


def _read_cupy(array: Any) -> tuple[int, Layout]:
    size = array.itemsize
    return array.data.ptr, (array.dtype, array.shape, tuple([stride // size for stride in array.strides]), size)


def _reader_for(value: object) -> Reader | None:
    readers = (_read_torch, _read_wrapped, _read_cupy, _read_interface)
    for reader in readers:
        try:
            reader(value)
        except Exception:
            continue
        return reader
    return None


def _flatten(name: str, value: object, path: tuple[int, ...]) -> Iterator[tuple[str, tuple[int, ...], object]]:
    if isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _flatten(f"{name}[{index}]", item, (*path, index))
    else:
        yield name, path, value


def _line(name: str, layout: Layout) -> str:
    dtype, shape, strides, size = layout
    lists = (", ".join(map(str, numbers)) for numbers in (shape, strides))
    return "\t".join([name, str(dtype).rpartition(".")[2], *lists, str(size)]) + "\n"


def variant_label(name: str, configuration: Mapping[str, object]) -> str:
    settings = ",".join(f"{key}={value}" for key, value in configuration.items())
    return f"{name}[{settings}]"


class Kernel:
    """One compiled kernel. `names` are those of the last arguments that its launcher takes."""

    def __init__(self, names: Iterable[str], label: str | None = None, source: str | None = None) -> None:
        self.names = list(names)
        self.label = label
        self.source = source
        # By the types of the arguments.
        self.plans: dict[tuple[type, ...], list[tuple[str, tuple[int, ...], Reader]]] = {}
        self.descriptions: dict[tuple[object, ...], tuple[object, struct.Struct]] = {}

    def _plan(self, arguments: Sequence[object]) -> list[tuple[str, tuple[int, ...], Reader]]:
        plan = []
        for position, name in zip(range(len(arguments) - len(self.names), len(arguments)), self.names):
            for full_name, path, value in _flatten(name, arguments[position], (position,)):
                reader = _reader_for(value)
                if reader:
                    plan.append((full_name, path, reader))
        return plan

    def _description(self, names: Sequence[str], layouts: Sequence[Layout]) -> tuple[object, struct.Struct]:
        tensors = "".join(map(_line, names, layouts))
        texts = (text.encode(errors="replace") if text else None for text in (self.label, self.source, tensors))
        return ctypes.byref(hook.LaunchDescription(*texts, len(names))), struct.Struct(f"{len(names)}Q")

    def _describe(self, arguments: Sequence[Any]) -> tuple[object, bytes]:
        types = tuple(map(type, arguments))
        plan = self.plans.get(types)
        if plan is None:
            plan = self.plans[types] = self._plan(arguments)
        addresses, layouts = [], []
        for _, path, read in plan:
            value: Any = arguments
            for index in path:
                value = value[index]
            address, layout = read(value)
            addresses.append(address)
            layouts.append(layout)
        key = (id(plan), *layouts)
        found = self.descriptions.get(key)
        if found is None:
            if len(self.descriptions) >= MOST_DESCRIPTIONS:
                self.descriptions.clear()
            found = self.descriptions[key] = self._description([name for name, _, _ in plan], layouts)
        return found[0], found[1].pack(*addresses)

    def describe(self, arguments: Sequence[object]) -> object:
        """Holds until `forget`. The hook borrows from the result, which the caller must keep until then."""
        try:
            description = self._describe(arguments)
        except Exception as error:
            hook.notice(f"the tensors of some launches could not be read ({error}), so they have no names")
            return None
        hook.describe_launch(*description)
        return description


def forget() -> None:
    hook.describe_launch(None, None)


def described(kernel: Kernel, launch: Callable[..., Result]) -> Callable[..., Result]:
    def launch_described(*arguments: object) -> Result:
        _borrowed = kernel.describe(arguments)
        try:
            return launch(*arguments)
        finally:
            forget()

    return launch_described


trials_made = 0


def as_trial(benchmark: Callable[..., Result]) -> Callable[..., Result]:
    """What `benchmark` launches is an autotuner's trial."""

    @functools.wraps(benchmark)
    def run_trial(*arguments: object, **options: object) -> Result:
        global trials_made
        hook.count_trials(1)
        try:
            return benchmark(*arguments, **options)
        finally:
            hook.count_trials(-1)
            trials_made += 1

    return run_trial
