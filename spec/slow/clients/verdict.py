"""What a client prints once its results have passed their check."""

import hashlib

import numpy as np


def agrees(name: str, *results: np.ndarray) -> None:
    """The digest lets a probed run be compared with an unprobed one, bit for bit."""
    print(name, "agrees", hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest()[:16])
