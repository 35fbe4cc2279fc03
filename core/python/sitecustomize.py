"""The hook puts this folder first on PYTHONPATH, so every interpreter that `neutrino run` starts imports this file.

It starts the layer, leaves no trace in the path, and gives way to the sitecustomize that it has hidden, if any.
"""

import os
import sys

_here = os.path.dirname(__file__)
try:
    if sys.hexversion >= 0x03090000:
        import neutrino_layer

        neutrino_layer.start()
finally:
    sys.path[:] = [entry for entry in sys.path if entry != _here]
    _others = os.environ.get("PYTHONPATH", "").partition(os.pathsep)[2]
    if _others:
        os.environ["PYTHONPATH"] = _others
    else:
        os.environ.pop("PYTHONPATH", None)

# If there is none, the ImportError is the one that site.py expects.
_ourselves = sys.modules.pop("sitecustomize")
import sitecustomize  # noqa: E402, F401
