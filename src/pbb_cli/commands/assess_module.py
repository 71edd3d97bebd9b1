"""Calls a torch module, or a function that holds one, for `api.assess`."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from pbb_cli.data.inputs import as_array


def as_it_takes(model: Any, x: Any) -> Any:
    """Return `x` for the model. A torch module takes a tensor of its own type, on its own device."""
    if not (isinstance(model, nn.Module) and isinstance(x, np.ndarray | pd.DataFrame)):
        return x
    inputs, own = torch.tensor(as_array(x)), next(model.parameters(), torch.empty(0))
    return inputs.to(own.device, own.dtype if inputs.is_floating_point() else None)


@contextmanager
def in_eval_mode(model: Any) -> Iterator[None]:
    """Put every torch module that is called in eval mode, even from inside a function, and restore it afterwards.

    In training mode, a prediction may depend on its batch, and BatchNorm learns from the examples.
    """
    thread = threading.get_ident()
    with torch.no_grad(), ExitStack() as afterwards:

        def switch(module: nn.Module, inputs: object = None) -> None:
            is_ours = threading.get_ident() == thread
            if is_ours and (parts := [each for each in module.modules() if each.training]):
                afterwards.callback(_back_to_training, module, parts)
                module.eval()

        afterwards.callback(nn.modules.module.register_module_forward_pre_hook(switch).remove)
        if isinstance(model, nn.Module):
            switch(model)
        yield


def _back_to_training(module: nn.Module, parts: list[nn.Module]) -> None:
    module.train(module in parts)
    for each in module.modules():
        each.training = each in parts
