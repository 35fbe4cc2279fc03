"""PyFR's command line, unchanged, for its OpenMP backend: `pyfr_openmp.py SYSROOT ARGUMENT...`.

That backend needs libxsmm 2, whose conda-forge build needs glibc 2.38. An older system borrows the sysroot's.
"""

import os
import sys
import sysconfig

sysroot, *arguments = sys.argv[1:]
command = [sys.executable, "-m", "pyfr", *arguments]
if tuple(map(int, os.confstr("CS_GNU_LIBC_VERSION").split()[1].split(".")[:2])) < (2, 38):
    libraries = f"{sysroot}/x86_64-conda-linux-gnu/sysroot/lib64"
    search = f"{libraries}:/usr/lib/{sysconfig.get_config_var('MULTIARCH')}:{sysconfig.get_config_var('LIBDIR')}"
    command = [f"{libraries}/ld-linux-x86-64.so.2", "--library-path", search, *command]
os.execv(command[0], command)
