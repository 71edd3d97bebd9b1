"""The number format and the kernels that training uses. A bound holds for any posterior, however it was found."""

from dataclasses import dataclass

import torch

from pbb_cli.settings.schema import TrainConfig


@dataclass(frozen=True)
class Arithmetic:
    in_bfloat16: bool = False
    fast_kernels: bool = False
    cuda_graph: bool = False

    @classmethod
    def of(cls, config: TrainConfig) -> "Arithmetic":
        """The pipeline settles `auto` before it trains. For a base learner in certification, it means float32."""
        return cls(
            in_bfloat16=config.precision == "bfloat16",
            fast_kernels=config.kernels == "fast",
            cuda_graph=config.cuda_graph,
        )

    def autocast(self, device: torch.device) -> torch.autocast:
        device_type = "cuda" if device.type == "cuda" else "cpu"
        return torch.autocast(device_type, torch.bfloat16, enabled=self.in_bfloat16, cache_enabled=False)
