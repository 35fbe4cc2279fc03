"""The fused cells of LSTMs and GRUs, which PyTorch has only for CUDA. A workspace is for the backward step."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm(
    inputs: Tensor, hidden: Tensor, cell: Tensor, input_bias: Tensor | None = None, hidden_bias: Tensor | None = None
) -> tuple[Tensor, ...]:
    enter, forget, candidate, leave = (_biased(inputs, input_bias) + _biased(hidden, hidden_bias)).chunk(4, 1)
    enter, forget, candidate, leave = enter.sigmoid(), forget.sigmoid(), candidate.tanh(), leave.sigmoid()
    new_cell = forget * cell + enter * candidate
    return leave * new_cell.tanh(), new_cell, torch.cat([enter, forget, candidate, leave], 1)


def _lstm_backward(
    of_hidden: Tensor | None, of_cell: Tensor | None, cell: Tensor, new_cell: Tensor, workspace: Tensor, has_bias: bool
) -> tuple[Tensor | None, ...]:
    enter, forget, candidate, leave = workspace.chunk(4, 1)
    of_hidden = torch.zeros_like(cell) if of_hidden is None else of_hidden
    squashed = new_cell.tanh()
    of_cell = _biased(of_hidden * leave * (1 - squashed**2), of_cell)
    parts = [
        of_cell * candidate * enter * (1 - enter),
        of_cell * cell * forget * (1 - forget),
        of_cell * enter * (1 - candidate**2),
        of_hidden * squashed * leave * (1 - leave),
    ]
    of_gates = torch.cat(parts, 1)
    return of_gates, of_cell * forget, of_gates.sum(0) if has_bias else None


def _gru(
    inputs: Tensor, hidden: Tensor, state: Tensor, input_bias: Tensor | None = None, hidden_bias: Tensor | None = None
) -> tuple[Tensor, ...]:
    input_reset, input_update, input_new = _biased(inputs, input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = _biased(hidden, hidden_bias).chunk(3, 1)
    reset, update = (input_reset + hidden_reset).sigmoid(), (input_update + hidden_update).sigmoid()
    new = (input_new + reset * hidden_new).tanh()
    return new + update * (state - new), torch.cat([reset, update, new, state, hidden_new], 1)


def _gru_backward(upstream: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    reset, update, new, state, hidden_new = workspace.chunk(5, 1)
    of_update = upstream * (state - new) * update * (1 - update)
    of_new = upstream * (1 - update) * (1 - new**2)
    of_reset = of_new * hidden_new * reset * (1 - reset)
    of_inputs, of_hidden = (
        torch.cat([of_reset, of_update, of_new], 1),
        torch.cat([of_reset, of_update, of_new * reset], 1),
    )
    of_biases = (of_inputs.sum(0), of_hidden.sum(0)) if has_bias else (None, None)
    return of_inputs, of_hidden, upstream * update, *of_biases


KERNELS: dict[str, Callable[..., object]] = {
    "aten::_thnn_fused_lstm_cell": _lstm,
    "aten::_thnn_fused_lstm_cell_backward_impl": _lstm_backward,
    "aten::_thnn_fused_gru_cell": _gru,
    "aten::_thnn_fused_gru_cell_backward": _gru_backward,
}
