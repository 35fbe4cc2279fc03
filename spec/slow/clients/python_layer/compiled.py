"""torch.compile, with each result checked against the CPU's. The argument names a case."""

import sys

import torch
import torch._inductor.config

torch._inductor.config.compile_threads = 1


def training():
    """A product on the host between generated kernels, forward and backward, with a graph break."""

    def loss_of(inputs, weights):
        hidden = torch.tanh(inputs @ weights + 1)
        torch._dynamo.graph_break()
        return hidden.square().sum(1).mean()

    gradients = []
    inputs, weights = torch.randn(16, 64), torch.randn(64, 128) / 8
    for device, function in (("cpu", loss_of), ("cuda", torch.compile(loss_of))):
        leaf = weights.to(device, copy=True).requires_grad_()
        loss = function(inputs.to(device), leaf)  # runs forward
        loss.backward()  # runs backward
        gradients.append(leaf.grad.cpu())
    torch.testing.assert_close(*gradients)


def tuned():
    torch._inductor.config.max_autotune_gemm_backends = "TRITON"
    torch._inductor.config.test_configs.max_mm_configs = 3
    left, right = torch.randint(-4, 5, (2, 64, 64)).half()
    product = torch.compile(torch.mm, mode="max-autotune-no-cudagraphs")(left.cuda(), right.cuda())
    assert torch.equal(product.cpu().float(), left.float() @ right.float())


def graphed():
    def function(inputs, weights):
        return torch.relu(torch.sin(inputs) @ weights) + 1

    compiled, weights = torch.compile(function, mode="reduce-overhead"), torch.randn(32, 32)
    for _ in range(4):
        inputs = torch.randn(8, 32)
        torch.testing.assert_close(compiled(inputs.cuda(), weights.cuda()).cpu(), function(inputs, weights))


globals()[sys.argv[1]]()
