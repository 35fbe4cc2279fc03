"""Tells the hook how to read this interpreter's stack, and which files are not the user's."""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import sys
from types import CodeType, ModuleType

from . import hook

# The first six offsets of hook.PythonLayout, from CPython's pystate.h and its headers for frames.
OFFSETS = {
    (3, 9): (24, -1, 24, 32, 104, 1),
    (3, 10): (24, -1, 24, 32, 96, 2),
    (3, 11): (56, 8, 48, 32, 56, 0),
    (3, 12): (56, 0, 8, 0, 56, 0),
    (3, 13): (72, -1, 8, 0, 56, 0),
    (3, 14): (72, -1, 8, 0, 56, 0),
}

# What stands between a user's line and a framework, without being either.
STANDARD_FILES = ("contextlib.py", "copy.py", "functools.py", "pickle.py", "threading.py", "concurrent" + os.sep)
GENERATED_NAMES = ("<frozen ", "<shim>", "<eval_with_key>", "<inductor ")


def add_package(module: ModuleType) -> None:
    for folder in getattr(module, "__path__", ()):
        hook.add_library(os.path.join(folder, ""))


def _layout() -> hook.PythonLayout | None:
    offsets = OFFSETS.get(sys.version_info[:2])
    # Debugging and free-threaded builds have longer headers on their objects.
    if not offsets or sys.implementation.name != "cpython" or object.__basicsize__ != 16:
        return None
    code = _layout.__code__
    words = (ctypes.c_size_t * (CodeType.__basicsize__ // 8)).from_address(id(code))
    functions = ("PyGILState_GetThisThreadState", "PyCode_Addr2Line", "PyUnicode_AsWideChar")
    return hook.PythonLayout(
        *(hook.address_of(ctypes.pythonapi, name) for name in functions),
        id(CodeType),
        *offsets,
        CodeType.__basicsize__,
        8 * list(words).index(id(code.co_filename)),
    )


def _reads_this_line() -> bool:
    return hook.user_line() == sys._getframe().f_lineno


@functools.cache
def read_stack() -> hook.PythonLayout | None:
    """The cache keeps the layout, which the hook borrows."""
    layout = _layout()
    hook.read_frames(ctypes.byref(layout) if layout else None)
    if not _reads_this_line():
        hook.read_frames(None)
        hook.notice(f"Neutrino cannot read the stack of Python {sys.version.split()[0]}, so launches have no lines")
    # A thread that outlives the interpreter has its frames freed under it.
    atexit.register(hook.read_frames, None)
    hook.add_library(os.path.join(os.path.dirname(__file__), ""))
    for name in STANDARD_FILES:
        hook.add_library(os.path.join(os.path.dirname(functools.__file__), name))
    for name in GENERATED_NAMES:
        hook.add_library(name)
    return layout
