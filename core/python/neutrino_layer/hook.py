"""The hook's functions, as core/hook/python/python.h declares them."""

from __future__ import annotations

import ctypes
import os
from ctypes import c_bool, c_char_p, c_int, c_int32, c_size_t, c_uint32, c_uint64, c_void_p, c_wchar_p
from typing import Any

# These calls are short, so they keep the interpreter's lock.
_library = ctypes.PyDLL(None)

RUN = os.environ.get("NEUTRINO_RUN", "")


class LaunchDescription(ctypes.Structure):
    _fields_ = [("label", c_char_p), ("source", c_char_p), ("tensors", c_char_p), ("tensor_count", c_uint32)]


class PythonLayout(ctypes.Structure):
    _fields_ = [
        ("thread_state", c_void_p),
        ("line_at", c_void_p),
        ("copy_string", c_void_p),
        ("code_type", c_void_p),
        ("state_frame", c_int32),
        ("holder_frame", c_int32),
        ("frame_caller", c_int32),
        ("frame_code", c_int32),
        ("frame_instruction", c_int32),
        ("instruction_scale", c_int32),
        ("code_instructions", c_int32),
        ("code_file", c_int32),
    ]


class PytorchFunctions(ctypes.Structure):
    _fields_ = [("add_global_callback", c_void_p), ("record_function_name", c_void_p), ("cuda_allocator", c_void_p)]


def _function(name: str, result: type | None, *parameters: type) -> Any:
    function = getattr(_library, "neutrino_" + name)
    function.restype = result
    # With no types, ctypes skips its conversions, which are most of the cost of a call.
    function.argtypes = parameters or None
    return function


def address_of(library: ctypes.CDLL, symbol: str) -> int:
    return ctypes.cast(getattr(library, symbol), c_void_p).value or 0


_notice = _function("notice", None, c_char_p, c_bool)
_fail_run = _function("fail_run", None, c_char_p)
note_host_operator = _function("note_host_operator", None, c_char_p)
remember_ptx = _function("remember_ptx", None, c_char_p, c_size_t, c_char_p)
add_piece = _function("add_piece", None, c_uint64, c_uint64)
remove_piece = _function("remove_piece", None, c_uint64)
note_written = _function("note_written", None, c_uint64, c_uint64)
describe_launch = _function("describe_launch", None)
count_trials = _function("count_trials", None, c_int)
read_frames = _function("read_frames", None, c_void_p)
add_library = _function("add_library", None, c_wchar_p)
user_line = _function("user_line", c_int)
lend_line = _function("lend_line", None, c_bool)
follow_pytorch = _function("follow_pytorch", c_bool, c_void_p)


def fail_run(message: str) -> None:
    _fail_run(message.encode(errors="replace"))


def notice(message: str, leaves_gap: bool = False) -> None:
    """A warning in the report. One that leaves a gap fails --strict."""
    _notice(message.encode(errors="replace"), leaves_gap)
