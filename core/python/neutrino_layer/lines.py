"""Charges the code that Triton inlines from a library to the user's line.

Triton's PTX tells where such code was inlined only in comments, which its cubin drops:

    .loc 2 170 27  // standard.py:170:27 @[ standard.py:191:40 @[ softmax.py:21:42 ] ]
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable

from . import hook

FILE = re.compile(r'^([ \t]*\.file\s+(\d+)\s+")([^"\n]*)"', re.MULTILINE)
INLINED = re.compile(r"^[ \t]*\.loc\s+(\d+)\s+(\d+)\s+(\d+)[^/\n]*//[^@\n]*(@\[.*)$", re.MULTILINE)
CALLER = re.compile(r"@\[ (.+?):(\d+)(?::(\d+))? ")
LIBRARY = re.compile(r"/(triton/(language|tools|experimental)|torch/_inductor/runtime)/")


def with_user_lines(ptx: str) -> str:
    paths = {number: path for _, number, path in FILE.findall(ptx)}
    user_files = {os.path.basename(path): number for number, path in paths.items() if not LIBRARY.search(path)}
    library_names = {os.path.basename(path) for path in paths.values() if LIBRARY.search(path)}

    def innermost_of_user(location: re.Match[str]) -> str:
        number, line, column, chain = location.groups()
        callers = CALLER.findall(chain) if LIBRARY.search(paths.get(number, "")) else []
        for depth, (name, caller_line, caller_column) in enumerate(callers, 1):
            # A comment has only a file's base name, which the user's may share with one of the library's.
            if name in user_files and (name not in library_names or depth == len(callers)):
                number, line, column = user_files[name], caller_line, caller_column or "0"
                break
        return f"\t.loc\t{number} {line} {column}"

    return INLINED.sub(innermost_of_user, ptx)


def keep_path(path: str) -> str:
    return path


def moved_to(ptx: str, kernel_file: str) -> Callable[[str], str]:
    """Triton's cache knows a kernel by its text, so the PTX has the paths from wherever it was first compiled."""
    first = next((path for _, number, path in FILE.findall(ptx) if number == "1"), None)
    if first is None or not os.path.isfile(kernel_file):
        return keep_path
    old_folder, new_folder = os.path.dirname(first), os.path.dirname(os.path.abspath(kernel_file))

    def rename(path: str) -> str:
        if path == first:
            return os.path.abspath(kernel_file)
        moved_too = os.path.join(new_folder, os.path.relpath(path, old_folder or os.curdir))
        return os.path.normpath(moved_too) if not LIBRARY.search(path) and os.path.isfile(moved_too) else path

    return rename


def remember(cubin: bytes, ptx: str, rename: Callable[[str], str] = keep_path) -> None:
    """The hook then probes this PTX in the place of the cubin's own."""
    renamed = FILE.sub(lambda file: f'{file[1]}{rename(file[3])}"', with_user_lines(ptx))
    hook.remember_ptx(cubin, len(cubin), renamed.encode())
