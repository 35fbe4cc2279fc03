"""CUDA's three fused attentions, on the host and in single precision. Compiled graphs check the layouts of their
results, so those are taken from the meta device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .host_tensors import on_meta

aten = torch.ops.aten


class Attention:
    """The inputs, with as many heads of keys and values as of queries."""

    def __init__(self, given: dict[str, Any], is_flash: bool) -> None:
        self.query = given["query"].float()
        self.group = self.query.shape[1] // max(1, given["key"].shape[1])
        self.key, self.value = (given[name].float().repeat_interleave(self.group, 1) for name in ("key", "value"))
        self.bias = None if given.get("attn_bias") is None else given["attn_bias"].float()
        self.scale = self.query.shape[-1] ** -0.5 if given.get("scale") is None else given["scale"]
        self.dropout, self.is_causal = given.get("dropout_p", 0.0), given.get("is_causal", False)
        # Flash attention aligns its causal mask with the last query, and the others with the first.
        self.diagonal = self.key.shape[2] - self.query.shape[2] if is_flash and self.is_causal else 0
        sizes_agree = self.query.shape[-1] == self.value.shape[-1]
        # The CPU's own kernel needs no room for all the scores.
        self.suits_cpu = sizes_agree and not self.dropout and self.bias is None and not self.diagonal

    def _weights(self) -> tuple[Tensor, Tensor]:
        scores = self.query @ self.key.mT * self.scale
        if self.bias is not None:
            scores += self.bias
        if self.is_causal:
            scores.masked_fill_(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(self.diagonal + 1), -torch.inf)
        return aten._safe_softmax(scores, -1), scores.logsumexp(-1)

    def _kept(self, weights: Tensor, seed: int) -> Tensor | float:
        if not self.dropout:
            return 1.0
        draws = torch.rand(weights.shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float32)
        return (draws >= self.dropout) / max(1 - self.dropout, 1e-30)

    def forward(self, seed: int) -> tuple[Tensor, Tensor]:
        if self.suits_cpu:
            inputs = self.query, self.key, self.value
            return aten._scaled_dot_product_flash_attention_for_cpu(*inputs, 0.0, self.is_causal, scale=self.scale)
        weights, totals = self._weights()
        return weights * self._kept(weights, seed) @ self.value, totals

    def backward(self, upstream: Tensor, seed: int) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        of_scores = None
        if self.suits_cpu:
            inputs = self.query, self.key, self.value, *self.forward(seed)
            of_query, of_key, of_value = aten._scaled_dot_product_flash_attention_for_cpu_backward(
                upstream, *inputs, 0.0, self.is_causal, scale=self.scale
            )
        else:
            weights, _ = self._weights()
            kept = self._kept(weights, seed)
            of_weights = upstream @ self.value.mT * kept
            of_scores = weights * (of_weights - (of_weights * weights).sum(-1, keepdim=True))
            of_query, of_key = of_scores @ self.key * self.scale, of_scores.mT @ self.query * self.scale
            of_value = (weights * kept).mT @ upstream
        of_key, of_value = (each.unflatten(1, (-1, self.group)).sum(2) for each in (of_key, of_value))
        return of_query, of_key, of_value, of_scores


def _blank_results(operator: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> list[Any]:
    def blank(shaped: object) -> object:
        return torch.zeros_like(shaped, device="cpu") if isinstance(shaped, Tensor) else shaped

    return [blank(shaped) for shaped in operator(*on_meta(arguments), **on_meta(options))]


def _given(operator: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    return {**{each.name: value for each, value in zip(operator._schema.arguments, arguments)}, **options}


def _forward(operator: Any, seed_position: int, is_flash: bool) -> Callable[..., object]:
    def kernel(*arguments: Any, **options: Any) -> object:
        results, seed = _blank_results(operator, arguments, options), int(torch.randint(2**31, ()))
        output, totals = Attention(_given(operator, arguments, options), is_flash).forward(seed)
        results[0].copy_(output)
        if results[1].numel():
            results[1].flatten(2)[..., : totals.shape[-1]] = totals
        results[seed_position].view(torch.int64).fill_(seed)
        return tuple(results)

    return kernel


def _backward(operator: Any, is_flash: bool) -> Callable[..., object]:
    def kernel(*arguments: Any, **options: Any) -> object:
        results, given = _blank_results(operator, arguments, options), _given(operator, arguments, options)
        seed = int(given["philox_seed"].view(torch.int64).flatten()[0])
        for result, gradient in zip(results, Attention(given, is_flash).backward(arguments[0].float(), seed)):
            if result is not None:
                result.copy_(gradient.sum_to_size(result.shape))
        return tuple(results)

    return kernel


KERNELS: dict[str, Callable[..., object]] = {}
for _kind, _seed_position in (("flash", 6), ("efficient", 2), ("cudnn", 6)):
    _name = f"_scaled_dot_product_{_kind}_attention"
    KERNELS[f"aten::{_name}"] = _forward(getattr(aten, _name).default, _seed_position, _kind == "flash")
    KERNELS[f"aten::{_name}_backward"] = _backward(getattr(aten, _name + "_backward").default, _kind == "flash")
