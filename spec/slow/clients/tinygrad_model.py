"""A small network on tinygrad's CUDA backend: run directly, then captured and replayed as a graph."""

import numpy as np
from tinygrad import Device, Tensor, TinyJit
from verdict import agrees

random = np.random.default_rng(1)
first, second = (random.standard_normal(shape, dtype=np.float32) / 8 for shape in [(64, 48), (48, 10)])
weights = Tensor(first).realize(), Tensor(second).realize()


@TinyJit
def classify(batch: Tensor) -> Tensor:
    return ((batch @ weights[0]).relu() @ weights[1]).softmax().realize()


for _ in range(4):
    batch = random.standard_normal((32, 64), dtype=np.float32)
    powers = np.exp(np.maximum(batch @ first, 0) @ second)
    classes = classify(Tensor(batch).realize()).numpy()
    np.testing.assert_allclose(classes, powers / powers.sum(1, keepdims=True), rtol=1e-4)
    agrees(Device.DEFAULT, classes)
