"""PyTorch's own operators on CUDA tensors, against the CPU or against arithmetic. Prints each check that holds."""

import copy
import threading
import traceback

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


def raises(text, function):
    try:
        function()
    except RuntimeError as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no error that says {text}")


def check_arithmetic():
    values = torch.arange(6.0, device="cuda")
    result = (values % 4 + 2**values - values / 2).sum()
    assert result.is_cuda and result.item() == 7 + 63 - 7.5
    assert torch.where(values > 3, 1, values.long()).tolist() == [0, 1, 2, 3, 1, 1]
    assert values[values > 3].tolist() == [4, 5] and values.half().mul(0.5).dtype == torch.float16
    assert sorted(torch.randperm(5, device="cuda").tolist()) == [0, 1, 2, 3, 4]


def check_views():
    matrix = torch.zeros(3, 4, device="cuda")
    matrix[:, 1].add_(5)
    matrix.t()[2, :2] = torch.tensor([7, 8])
    matrix[2, ::3] = 1
    assert matrix.tolist() == [[0, 5, 7, 0], [0, 5, 8, 0], [1, 5, 0, 1]]
    out = torch.empty(0, device="cuda")
    assert torch.sum(matrix, 0, out=out) is out and out.tolist() == [1, 15, 15, 1]
    assert torch.tensor([1 + 2j], device="cuda").conj().clone().item() == 1 - 2j


def check_printing():
    assert str(torch.arange(3, device="cuda") / 2) == "tensor([0.0000, 0.5000, 1.0000], device='cuda:0')"


def check_random():
    torch.manual_seed(1)
    of_cpu, state = torch.get_rng_state(), torch.cuda.get_rng_state()
    first, second = torch.randn(100000, device="cuda"), torch.randn(100000, device="cuda")
    assert abs(first.mean()) < 0.02 and abs(first.std() - 1) < 0.02 and abs((first * second).mean()) < 0.02
    assert torch.equal(torch.get_rng_state(), of_cpu)
    torch.cuda.set_rng_state(state)
    assert torch.equal(torch.randn(100000, device="cuda"), first)
    draws = [torch.rand(4, device="cuda", generator=torch.Generator("cuda").manual_seed(seed)) for seed in (1, 1, 2)]
    assert torch.equal(draws[0], draws[1]) and not torch.equal(draws[0], draws[2])


def check_checkpoint():
    """The second pass must drop the same elements."""
    values = torch.ones(1000, device="cuda", requires_grad=True)
    kept = checkpoint(lambda inputs: F.dropout(inputs, 0.5) * inputs, values, use_reentrant=False)
    kept.sum().backward()
    assert torch.equal(values.grad, 2 * kept) and 400 < kept.count_nonzero() < 600


def check_devices():
    raises("same device", lambda: torch.ones(2, device="cuda") + torch.ones(2))
    raises("same device", lambda: torch.ones(2, 2, device="cuda") @ torch.ones(2, 2))
    assert (torch.ones(2, device="cuda") + torch.tensor(2)).tolist() == [3, 3]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = torch.nn.Conv1d(3, 16, 3), torch.nn.BatchNorm1d(16)
        self.lstm, self.gru = torch.nn.LSTM(16, 16), torch.nn.GRU(16, 16)
        self.block = torch.nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0)
        self.last = torch.nn.RMSNorm(16)

    def forward(self, inputs):
        sequence = self.norm(self.convolution(inputs)).permute(2, 0, 1)
        return self.last(self.block(self.gru(self.lstm(sequence)[0])[0])).mean(0)


def check_training():
    torch.backends.cudnn.enabled = True
    model, inputs, labels = Model(), torch.randn(4, 3, 10), torch.randint(16, (4,))
    outcomes = []
    for device in ("cpu", "cuda"):
        moved = copy.deepcopy(model).to(device)
        optimizer = torch.optim.SGD(moved.parameters(), 0.1, momentum=0.9)
        for _ in range(3):
            optimizer.zero_grad()
            F.cross_entropy(moved(inputs.to(device)), labels.to(device)).backward()
            optimizer.step()
        outcomes.append(moved.cpu().state_dict())
    assert_close(*outcomes, atol=1e-4, rtol=1e-4)


def check_autocast():
    layer, inputs = torch.nn.Linear(64, 8).cuda(), torch.randn(4, 64, device="cuda")
    scaler, optimizer = torch.amp.GradScaler(init_scale=4.0), torch.optim.AdamW(layer.parameters(), fused=True)
    with torch.autocast("cuda", torch.float16):
        hidden = layer(inputs)
        chances = hidden.softmax(1)
    assert (hidden.dtype, chances.dtype) == (torch.float16, torch.float32)
    assert_close(chances, layer(inputs).softmax(1), atol=2e-3, rtol=0)
    before = layer.weight.detach().clone()
    scaler.scale(chances[:, 0].sum()).backward()
    scaler.step(optimizer)
    assert not torch.equal(before, layer.weight)


def check_attention():
    for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION):
        inputs = torch.randn(3, 2, 2, 64, 32).half()
        bias = torch.randn(2, 2, 64, 64).half() if backend == SDPBackend.EFFICIENT_ATTENTION else None
        outcomes = []
        for device, dtype, chosen in (("cpu", torch.float64, SDPBackend.MATH), ("cuda", torch.float16, backend)):
            leaf = inputs.to(device, dtype).requires_grad_()
            with sdpa_kernel(chosen):
                mask = None if bias is None else bias.to(device, dtype)
                out = F.scaled_dot_product_attention(*leaf, mask, is_causal=bias is None)
            out.square().sum().backward()
            outcomes.append((out.cpu().double(), leaf.grad.cpu().double()))
        assert_close(*outcomes, atol=1e-2, rtol=1e-2)
    # The output is linear in the values, so with the forward pass's dropout, their gradient gives it back.
    query, key, value = (torch.randn(1, 1, 32, 8, device="cuda", requires_grad=True) for _ in range(3))
    out = F.scaled_dot_product_attention(query, key, value, dropout_p=0.5).sum()
    out.backward()
    assert_close((value.grad * value).sum(), out, atol=1e-4, rtol=1e-4)


@triton.jit
def multiply(left, right, out, DEPTH: tl.constexpr):
    across, sums = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    for first in range(0, DEPTH, 64):
        tile = tl.load(left + across[:, None] * DEPTH + first + across[None, :])
        sums = tl.dot(tile, tl.load(right + (first + across[:, None]) * 64 + across[None, :]), sums)
    tl.store(out + across[:, None] * 64 + across[None, :], sums)


def check_half_products():
    for dtype in (torch.float16, torch.bfloat16):
        left, right = torch.randn(64, 1024, device="cuda", dtype=dtype), torch.randn(1024, 64, device="cuda").to(dtype)
        out = torch.empty(64, 64, device="cuda")
        multiply[(1,)](left, right, out, DEPTH=1024)
        assert torch.equal(torch.mm(left, right, out_dtype=torch.float32), out)
        assert torch.equal(left @ right, out.to(dtype))
    # Sizes that fill no tile, with whole numbers, whose sums are exact.
    added, left, right = (torch.randint(-2, 3, size).float() for size in ((5, 19), (3, 5, 301), (3, 301, 19)))
    result = torch.baddbmm(*(each.cuda().half() for each in (added, left, right)), beta=2, alpha=3)
    assert torch.equal(result.cpu().float(), 2 * added + 3 * left @ right)


def check_half_sums():
    """In half precision, adding 1 to 2,048 changes nothing."""
    inputs = torch.tensor([[1.0, -1.0]], device="cuda", dtype=torch.float16).repeat(4096, 1)
    weight, bias = (torch.ones(2, device="cuda", dtype=torch.float16, requires_grad=True) for _ in range(2))
    F.layer_norm(inputs, (2,), weight, bias, 0.0).backward(torch.ones_like(inputs))
    assert weight.grad.tolist() == [4096, -4096] and bias.grad.tolist() == [4096, 4096]


@triton.jit
def count_slowly(out, steps):
    for step in range(steps):
        tl.atomic_xchg(out, step + 1)


def check_streams():
    out, side = torch.zeros(1, device="cuda", dtype=torch.int32), torch.cuda.Stream()
    with torch.cuda.stream(side):
        count_slowly[(1,)](out, 50000)
    torch.cuda.current_stream().wait_stream(side)
    assert (out + 1).item() == 50001


def check_threads():
    results = {}

    def work(number):
        results[number] = torch.full((100,), number, device="cuda").sum().item()

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {number: 100 * number for number in range(4)}


def check_graphs():
    values, graph = torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values += 1
        total, noise = (values * 2).sum(), torch.rand(8, device="cuda")
    assert values.tolist() == [0] * 8
    graph.replay()
    first = noise.clone()
    graph.replay()
    assert total.item() == 32 and not torch.equal(first, noise)


for name, check in list(globals().items()):
    if name.startswith("check_"):
        try:
            torch.manual_seed(0)
            check()
            print(name[len("check_") :], "holds")
        except Exception:
            print(name[len("check_") :], "fails:", traceback.format_exc())
