"""Low-rank adapters (Hu et al., 2022) in the attention layers of a pretrained network, through PEFT.

They are its only parameters that need a gradient, so all the others are frozen, and stay out of the KL (V3).
"""

import importlib.util
import re
import warnings
from collections import OrderedDict
from collections.abc import Sequence
from typing import cast

from torch import nn

from pbb_cli.data.schema import DataSchema
from pbb_cli.errors import InputError
from pbb_cli.networks.supplied.layer import Supplied
from pbb_cli.networks.text_encoder import TEXT_LAYER, EncodeTexts
from pbb_cli.settings.schema import Config

_IN_ATTENTION = re.compile(r"(?i)(attn|attention)\.")


def require_extra() -> None:
    if not importlib.util.find_spec("peft"):
        raise InputError(
            "architecture.adapter needs an extra. In the pbb checkout, run `pip install '.[lora]'`."
        )


def with_adapters(module: nn.Sequential, config: Config, schema: DataSchema) -> nn.Sequential:
    """Return the module with adapters in its backbone, or else in an encoder of texts that is put before it."""
    rank, source = config.architecture.rank, config.encoder
    if source:
        text = Supplied(EncodeTexts(source, schema), lambda: EncodeTexts(source, schema))
        module = nn.Sequential(OrderedDict([(TEXT_LAYER, text), *module.named_children()]))
    supplied = cast(Supplied, module.get_submodule(TEXT_LAYER if source else "backbone"))
    remake = supplied.remake
    supplied.net, supplied.remake = _adapted(supplied.net, rank), lambda: _adapted(remake(), rank)
    return module


def _adapted(net: nn.Module, rank: int) -> nn.Module:
    require_extra()
    from peft import LoraConfig, inject_adapter_in_model
    from transformers.pytorch_utils import Conv1D

    targets = [
        name
        for name, layer in net.named_modules()
        if type(layer) in (nn.Linear, Conv1D) and _IN_ATTENTION.search(name)
    ]
    if not targets:
        raise InputError(
            "architecture.adapter needs a transformer, and this network has no attention layers. Remove it, or name "
            "one such as architecture.backbone=vit_small_patch16_224."
        )
    with warnings.catch_warnings(action="ignore"):  # it announces that GPT-2's layers are transposed
        return inject_adapter_in_model(
            LoraConfig(r=rank, lora_alpha=rank, target_modules=targets), net
        ).eval()


def require_trained(config: Config, stochastic: Sequence[str]) -> None:
    """Refuse settings under which neither the prior nor the posterior would train the adapters (V15)."""
    prior_trains = (config.prior.IS_LEARNT and config.prior.trains == "all") or config.prior.IS_INHERITED
    if not (prior_trains or any(".lora_" in name for name in stochastic)):
        raise InputError("These settings would train no adapter. Set architecture.stochastic=null.")
