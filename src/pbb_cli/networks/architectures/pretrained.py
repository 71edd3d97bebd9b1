"""A timm backbone, with a new dense layer on its pooled features."""

import re
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbb_cli.errors import InputError
from pbb_cli.networks.architectures import require_images
from pbb_cli.networks.supplied.layer import Supplied
from pbb_cli.networks.supplied.starting_weights import load_weights, read_weights
from pbb_cli.settings.networks import PretrainedConfig
from pbb_cli.user_code import cause_of

# From the names in Meta's own DINOv2 files to timm's.
_DINOV2_NAMES = {
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.": "",
    r"encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}


class AsTrained(nn.Module):
    """Maps pixels in [0, 1] to the size, the channels and the scaling that the backbone expects."""

    mean: Tensor
    std: Tensor

    def __init__(self, side: int, settings: dict[str, Any]) -> None:
        super().__init__()
        self.side = side
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(settings[name]).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        shrinks = max(images.shape[2:]) > self.side
        images = functional.interpolate(images, (self.side, self.side), mode="bicubic", antialias=shrinks)
        return (images - self.mean) / self.std

    def extra_repr(self) -> str:
        return str(self.side)


def timm_name(config: PretrainedConfig) -> str:
    """Return the backbone's name in timm's list, which on the hub starts with `timm/`."""
    try:
        import timm
    except ImportError:
        raise InputError(
            "architecture=pretrained needs timm. In the pbb checkout, run `pip install '.[pretrained]'`."
        ) from None
    name = (config.backbone or "").removeprefix("timm/")
    # Only timm's own list: a prefix such as hf-hub: would let a stored run name a stranger's configuration.
    if not timm.is_model(name) or (("." in name) and name not in timm.list_pretrained(name)):
        raise InputError(
            f"timm has no model called {name}. Set architecture.backbone to one, such as resnet18.a1_in1k."
        )
    return name


def _backbone(config: PretrainedConfig, *, download: bool) -> Any:
    name = timm_name(config)
    import timm

    options: dict[str, Any] = {"num_classes": 0, "pretrained": download}
    settings = timm.get_pretrained_cfg(name)
    if config.resolution and settings and settings.fixed_input_size:
        options["img_size"] = config.resolution
    try:
        return timm.create_model(name, **options).eval()
    except Exception as error:
        raise InputError(
            f"Cannot get {name} ({cause_of(error)}). Give architecture.weights a file or hub:OWNER/NAME."
        ) from None


def build(
    config: PretrainedConfig, input_shape: tuple[int, ...], classes: int, dropout: float
) -> nn.Sequential:
    require_images(config.name, input_shape, smallest=1)
    if input_shape[0] not in (1, 3):
        raise InputError(
            f"architecture=pretrained needs grey or RGB images, and these have {input_shape[0]} channels."
        )
    net = _backbone(config, download=False)
    resize = AsTrained(config.resolution or net.pretrained_cfg["input_size"][-1], net.pretrained_cfg)
    try:
        with torch.no_grad():
            width = net(resize(torch.zeros(1, *input_shape))).shape[1]
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(
            f"{config.backbone} fails at this size ({cause_of(error)}). Change architecture.resolution."
        ) from None
    layers = {
        "resize": resize,
        "backbone": Supplied(net, lambda: _backbone(config, download=False)),
        "flatten": nn.Flatten(),
        "dropout": nn.Dropout(dropout),
    }
    output = nn.Linear(width, classes)
    vars(output)["initial_gain"] = 0.1
    return nn.Sequential(OrderedDict(layers | {"output": output}))


def supply(layers: nn.Sequential, config: PretrainedConfig) -> None:
    net: Any = layers.get_submodule("backbone.net")
    if config.weights is None:
        net.load_state_dict(_backbone(config, download=True).state_dict())
        return
    weights = read_weights(config.weights)
    if "embeddings.position_embeddings" in weights:
        weights = _from_dinov2(weights)
    if hasattr(net, "pos_embed") and "patch_embed.proj.weight" in weights:
        from timm.models.vision_transformer import checkpoint_filter_fn

        weights = checkpoint_filter_fn(weights, net)  # resamples the position embedding to this resolution
    if left := load_weights(net, weights, config.weights):
        raise InputError(
            f"{config.weights} lacks {left[0]}. Give architecture.weights a file of {config.backbone}."
        )


def _from_dinov2(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    renamed = {}
    for name, value in weights.items():
        for old, new in _DINOV2_NAMES.items():
            name = re.sub(old, new, name)
        renamed[name] = value
    renamed.pop("mask_token", None)
    for query in [name for name in renamed if ".attention.query." in name]:
        parts = [renamed.pop(query.replace("query", part)) for part in ("query", "key", "value")]
        renamed[query.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    return renamed
