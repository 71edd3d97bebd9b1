"""An independent copy of a user's module, which runs as plain Python on one device."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pbb_cli.errors import InputError
from pbb_cli.user_code import cause_of


class _CopyingAnyTensor(TorchFunctionMode):
    """torch copies neither a lazy layer's buffers nor a computed tensor, such as `weight_norm` leaves behind."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function is Tensor.__deepcopy__:
            tensor = arguments[0]
            if isinstance(tensor, nn.UninitializedBuffer):
                return nn.UninitializedBuffer()
            if not tensor.is_leaf:
                return tensor.detach().clone()
        return function(*arguments, **(options or {}))


def copy_of(module: nn.Module) -> nn.Module:
    """`DataParallel` and `torch.compile` no longer act in it, but they stay, so that tensors keep their names."""
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise InputError(
            "pbb cannot put a distribution over the weights of a TorchScript module. Give it the nn.Module itself, "
            "without torch.jit."
        )
    try:
        with _CopyingAnyTensor():
            copied = copy.deepcopy(module)
    except Exception as error:
        raise InputError(
            f"The model cannot be copied ({cause_of(error)}). Keep open files, locks and the like out of it."
        ) from error
    for part in copied.modules():
        if isinstance(part, nn.DataParallel):
            part.device_ids = []
        elif "_orig_mod" in part._modules:  # which is where `torch.compile` keeps its argument
            part.forward = part.get_submodule("_orig_mod").__call__
    return copied


def without_wrappers(name: str) -> str:
    """A tensor's name, less what `DataParallel` and `torch.compile` add to it."""
    return ".".join(part for part in name.split(".") if part not in ("module", "_orig_mod"))
