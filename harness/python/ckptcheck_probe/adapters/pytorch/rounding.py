"""How coarsely a script's arithmetic rounds, and an experiment that shows what such rounding does to it."""

from __future__ import annotations

from collections import deque

import torch

MOST_NODES = 2000


def coarsest_type(loss: torch.Tensor) -> str:
    """Of the results in its autograd graph. Under autocast no weight and no batch shows it."""
    queue, types = deque([loss.grad_fn]), {loss.dtype}
    seen: set[object] = set()
    while queue and len(seen) < MOST_NODES:
        if (node := queue.popleft()) is not None and node not in seen:
            seen.add(node)
            types.update(each.dtype for each in getattr(node, "_input_metadata", ()))
            queue.extend(each for each, _ in node.next_functions)
    floats = (each for each in types if each.is_floating_point)
    return str(max(floats, key=lambda each: torch.finfo(each).eps, default="")).removeprefix("torch.")


def nudge(parameters: list[torch.Tensor]) -> None:
    """Moves each element up or down by about its last bit, alike on every rank, and draws from no RNG."""
    for parameter in parameters:
        if torch.nn.parameter.is_lazy(parameter) or not parameter.is_floating_point():
            continue
        values = getattr(parameter, "_local_tensor", parameter).data
        signs = torch.arange(values.numel(), device=values.device).float().square().sin().sign()
        values.add_(values * (signs.view(values.shape) * torch.finfo(values.dtype).eps).to(values.dtype))
