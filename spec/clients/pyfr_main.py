"""PyFR's command line, without its cuBLASLt provider: that library needs NVIDIA's own driver."""

from pyfr.__main__ import main
from pyfr.backends.cuda import cublaslt

cublaslt.CUDACUBLASLtKernels = lambda backend: None
main()
