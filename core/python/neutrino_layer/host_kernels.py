"""What runs an operator on the host. Mostly that is PyTorch's CPU kernel; here are the exceptions, where that is
missing or does not compute as the CUDA one does."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from . import cpu_device, host_attention, host_cells
from .host_tensors import map_tensors, on_meta, tensors_in

Kernel = Callable[..., Any]

HALVES = (torch.float16, torch.bfloat16, torch.complex32)
FLOPS_WORTH_A_THREAD = 2**27
HOST_KEYS = ("CPU", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional", "CompositeImplicitAutograd")

LACKS_TYPE = re.compile("not implemented for|Unsupported dtype|doesn't support tensors of type")

PRODUCTS = frozenset("mm bmm addmm addmm_ baddbmm baddbmm_ _addmm_activation".split())

# Given halves, a GPU adds these up in single precision and rounds once, or keeps its statistics single.
ACCUMULATING = frozenset(
    """_convolution _log_softmax _log_softmax_backward_data _native_batch_norm_legit _batch_norm_with_update _softmax
    _softmax_backward_data addbmm addbmm_ addmv addmv_ batch_norm_backward convolution convolution_backward dot
    embedding_dense_backward native_batch_norm native_batch_norm_backward native_group_norm native_group_norm_backward
    native_layer_norm native_layer_norm_backward nll_loss_forward nll_loss2d_forward vdot""".split()
)


def _is_half(value: object) -> bool:
    dtype = value.dtype if isinstance(value, Tensor) else value
    return isinstance(dtype, torch.dtype) and dtype in HALVES


def _widen(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32)) if _is_half(tensor) else tensor


def _store(target: Tensor, values: Tensor) -> Tensor:
    return (target if target.shape == values.shape else target.resize_(values.shape)).copy_(values)


class Widened:
    """Computes in single precision, and rounds the results to the types that the meta device gives them."""

    def __init__(self, operator: Any) -> None:
        self.operator = operator
        parameters = operator._schema.arguments
        self.names = [each.name for each in parameters]
        self.written = [each.name for each in parameters if each.alias_info and each.alias_info.is_write]
        # The schema does not say that these are written.
        self.written += ["running_mean", "running_var"] if "backward" not in operator.__name__ else []
        self.result_types: dict[object, list[torch.dtype | None]] = {}

    def _types_for(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> list[torch.dtype | None]:
        values = (*arguments, *options.values())
        key = tuple(getattr(each, "dtype", each) for each in values if isinstance(each, (Tensor, torch.dtype, bool)))
        key += (str(values[-1]) if isinstance(values[-1], list) else None,)
        if key not in self.result_types:
            made = self.operator(*on_meta(arguments), **on_meta(options))
            results = made if isinstance(made, tuple) else (made,)
            self.result_types[key] = [getattr(result, "dtype", None) for result in results]
        return self.result_types[key]

    def __call__(self, *arguments: Any, **options: Any) -> object:
        if not any(map(_is_half, (*arguments, *tensors_in(options)))):
            return self.operator(*arguments, **options)
        types = self._types_for(arguments, options)
        given = {**dict(zip(self.names, arguments)), **options}
        wide = map_tensors(_widen, given)
        for name, value in given.items():
            if name == "half_to_float":
                wide[name] = False
            elif isinstance(value, torch.dtype) and _is_half(value):
                wide[name] = torch.float32
        positional = [wide[name] for name in self.names[: len(arguments)]]
        made = self.operator(*positional, **{name: wide[name] for name in options})
        for name in self.written:
            if _is_half(given.get(name)):
                _store(given[name], wide[name])
        results = made if isinstance(made, tuple) else (made,)
        kept = [each.to(dtype) if dtype and isinstance(each, Tensor) else each for each, dtype in zip(results, types)]
        return tuple(kept) if isinstance(made, tuple) else kept[0]


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    """Of two matrices or two batches, in single precision and in the order of the device's matrix instructions."""
    left, right = left.float().contiguous(), right.float().contiguous()
    (m, k), n = left.shape[-2:], right.shape[-1]
    sums = torch.zeros(*left.shape[:-1], n, dtype=torch.float32)
    batches = left.shape[0] if left.dim() == 3 else 1
    threads = max(1, min(torch.get_num_threads(), 2 * batches * m * n * k // FLOPS_WORTH_A_THREAD))
    rows = max(1, -(-m // threads))

    def add_rows(first: int) -> None:
        for batch in range(batches):
            row = batch * m + first
            addresses = (
                sums.data_ptr() + 4 * row * n,
                left.data_ptr() + 4 * row * k,
                right.data_ptr() + 4 * batch * k * n,
            )
            cpu_device.multiply(*addresses, min(rows, m - first), n, k)

    if threads == 1:
        add_rows(0)
        return sums
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(add_rows, range(0, m, rows)))
    return sums


def _product(name: str, operator: Any) -> Kernel:
    count = 2 if name in ("mm", "bmm") else 3

    def kernel(*arguments: Any, **options: Any) -> object:
        *added, left, right = arguments[:count]
        dtype = arguments[count] if len(arguments) > count else left.dtype
        if not _is_half(left) and len(arguments) == count:
            return operator(*arguments, **options)
        if left.dtype != right.dtype:
            raise RuntimeError(f"expected mat1 and mat2 to have the same dtype, but got: {left.dtype} != {right.dtype}")
        rank = 3 if "bmm" in name else 2
        fits = left.dim() == right.dim() == rank and left.shape[:-2] + left.shape[-1:] == right.shape[:-1]
        if not fits:
            raise RuntimeError(f"mat1 and mat2 shapes cannot be multiplied ({[*left.shape]} and {[*right.shape]})")
        sums = _multiply(left, right)
        if options.get("alpha", 1) != 1:
            sums *= options["alpha"]
        if added and options.get("beta", 1) != 0:
            sums.add_(added[0], alpha=options.get("beta", 1))
        if name == "_addmm_activation":
            sums = torch.nn.functional.gelu(sums, approximate="tanh") if options.get("use_gelu") else sums.relu_()
        target = added[0] if name.endswith("_") else options.get("out")
        return sums.to(dtype) if target is None else _store(target, sums)

    return kernel


def _of_cpu(operator: Any) -> Kernel:
    def kernel(*arguments: object, **options: object) -> object:
        try:
            return operator(*arguments, **options)
        except RuntimeError as error:
            # The dispatcher gives us a number for the tensor that it made of one, and not every overload takes it back.
            if "Expected a value of type 'Tensor'" in str(error):
                return operator.overloadpacket(*arguments, **options)
            # The CPU lacks half precision for some operators that CUDA has it for.
            if not LACKS_TYPE.search(str(error)) or not any(map(_is_half, tensors_in((arguments, options)))):
                raise
        return Widened(operator)(*arguments, **options)

    return kernel


def _missing(name: str, *_: object, **__: object) -> object:
    raise NotImplementedError(f"Neutrino's CPU device cannot run aten::{name}: it has neither PTX nor a CPU kernel")


def kernel_for(name: str, operator: Any) -> Kernel:
    own = {**host_attention.KERNELS, **host_cells.KERNELS}.get(operator.name())
    if own:
        return own
    if name in PRODUCTS:
        return _product(name, operator)
    if name in ACCUMULATING:
        return Widened(operator)
    if any(torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key) for key in HOST_KEYS):
        return _of_cpu(operator)
    from torch._decomp import decomposition_table

    return decomposition_table.get(operator) or functools.partial(_missing, name)
