"""PyFR with a first rank whose host and device both lag, as they may on a busy machine.

The next message has then arrived before its receive starts, and the last one has yet to be copied to the device.
Without the wait in pyfr_main.py, the solution is wrong.
"""

import ctypes
import os
import time

import pyfr_main
from pyfr.backends.cuda.types import CUDAGraph
from pyfr.mpiutil import mpi

LAG_SECONDS = 0.02
cuda, libc = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(None)
run_graph = CUDAGraph.run


def run_late(graph: CUDAGraph, stream: object) -> None:
    if not graph.mpi_reqs:
        address = ctypes.c_void_p(stream._as_parameter_)
        assert cuda.cuLaunchHostFunc(address, libc.usleep, ctypes.c_void_p(int(LAG_SECONDS * 1e6))) == 0
    wait_for_messages = graph._waitall

    def wait_late(requests: list) -> None:
        wait_for_messages(requests)
        if requests:
            time.sleep(LAG_SECONDS)
            # Any call lets MPI take in what has arrived.
            mpi.COMM_WORLD.Iprobe()

    graph._waitall = wait_late
    run_graph(graph, stream)
    graph._waitall = wait_for_messages


if os.environ["OMPI_COMM_WORLD_RANK"] == "0":
    CUDAGraph.run = run_late
pyfr_main.main()
