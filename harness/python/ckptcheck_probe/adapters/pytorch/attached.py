"""What a script attaches to a parameter, for the census: hooks on its gradient, and attributes."""

from __future__ import annotations

import types

import torch

from ...core.frames import is_users
from ...core.members import Members, words_in_source

HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


class TensorAttributes:
    """It shares the tensor's dictionary, so an experiment that writes here changes the tensor."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.__dict__ = vars(tensor)


def users_attributes(fields: Members) -> Members:
    """Libraries keep their books there too, under names that the user's code does not spell."""
    return {name: each for name, each in fields.items() if name in words_in_source()}


def users_hooks(parameter: torch.Tensor) -> tuple[object, ...]:
    hooks = (hook for name in HOOKS for hook in (getattr(parameter, name, None) or {}).values())
    return tuple(h for h in hooks if type(h) is not types.FunctionType or is_users(h.__code__.co_filename))


def attached_to(parameters: Members) -> Members:
    members: Members = {}
    for name, each in parameters.items():
        if type(each) is not torch.nn.Parameter:
            continue  # a subclass might run the script's code
        if hooks := users_hooks(each):
            members[f"{name}_hooks"] = hooks
        if users_attributes(each.__dict__):
            members[f"{name}_attributes"] = TensorAttributes(each)
    return members
