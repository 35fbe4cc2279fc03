"""CPU tensors that share their bytes with the CPU device's CUDA tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from . import cpu_device, hook

HOST = torch.device("cpu")


def map_tensors(convert: Callable[[torch.Tensor], object], value: Any) -> Any:
    """Over an operator's arguments or results, which are at most lists of tensors."""
    if isinstance(value, torch.Tensor):
        return convert(value)
    if type(value) is dict:
        return {key: map_tensors(convert, item) for key, item in value.items()}
    if isinstance(value, list):
        return [map_tensors(convert, item) for item in value]
    if isinstance(value, tuple):
        return tuple([map_tensors(convert, item) for item in value])
    return value


def tensors_in(value: object) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    map_tensors(found.append, value)
    return found


def on_meta(value: Any) -> Any:
    """The same shapes, strides and types, with no memory."""

    def shaped(tensor: torch.Tensor) -> torch.Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

    return map_tensors(shaped, value)


def view(tensor: torch.Tensor) -> torch.Tensor:
    """It does not keep the memory alive."""
    if not tensor.is_cuda:
        return tensor
    storage = tensor.untyped_storage()
    size = storage.nbytes()
    address = cpu_device.host_view(storage.data_ptr(), size) if size else 0
    if address is None:
        raise RuntimeError("CUDA error: an illegal memory access was encountered: a tensor's memory has been freed")
    shared = torch._C._construct_storage_from_data_pointer(address, HOST, size)
    viewed = torch.empty(0, dtype=tensor.dtype, device=HOST)
    viewed.set_(shared, tensor.storage_offset(), tensor.shape, tensor.stride())
    if tensor.is_conj() or tensor.is_neg():
        torch._C._set_conj(viewed, tensor.is_conj())
        torch._C._set_neg(viewed, tensor.is_neg())
    return viewed


def note_written(tensor: torch.Tensor) -> None:
    """The hook sees no kernel or copy when the host writes through a view."""
    if tensor.is_cuda and tensor.layout == torch.strided and not tensor.is_nested and tensor.numel():
        last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
        hook.note_written(tensor.data_ptr(), (last + 1) * tensor.element_size())


def empty_like(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    # This keeps the strides of a dense tensor, and the order of any other's.
    return torch.empty_like(tensor, device=device)


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    if tensor.layout != torch.strided or tensor.is_nested:
        return tensor.to(device)
    uploaded = empty_like(tensor, device)
    view(uploaded).copy_(tensor)
    note_written(uploaded)
    return uploaded
