"""Two equally likely Gaussian classes. No predictor's risk is below Φ(−separation)."""

import numpy as np

from pbb_cli.data.dataset import Dataset, RawExamples
from pbb_cli.runtime.monitor import Progress
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.datasets import SyntheticConfig

_TEST_EXAMPLES = 50_000


def load(config: SyntheticConfig, progress: Progress) -> Dataset:
    """Return two classes with unit covariance, and means ±separation along the diagonal."""

    def draw(count: int, purpose: str) -> RawExamples:
        # Other settings give independent examples, and not the same noise around other means.
        stream = Stream(
            config.split_seed, f"synthetic {purpose} {count} {config.features} {config.separation}"
        )
        labels = stream.integers(2, count).numpy()
        noise = stream.normal(count * config.features).view(count, -1).numpy()
        means = (2 * labels[:, None] - 1) * config.separation / np.sqrt(config.features)
        # Rounded, so that the last bits of a machine's logarithms seldom reach the data's hash.
        return RawExamples(np.round(noise + means, 2).astype(np.float32) + np.float32(0), labels)

    return Dataset(draw(config.size, "train"), draw(_TEST_EXAMPLES, "test"), ("0", "1"))
