"""MNIST (LeCun, Cortes and Burges)."""

from pbb_cli.data.dataset import Dataset
from pbb_cli.data.idx_datasets import IdxSource, load_idx_dataset
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.schema import DatasetConfig

SOURCE = IdxSource(
    name="mnist",
    torchvision_name="MNIST",
    folders=(),
    more_mirrors=("https://storage.googleapis.com/cvdf-datasets/mnist/",),
    published_mean=0.1307,
)


def load(config: DatasetConfig, progress: Progress) -> Dataset:
    return load_idx_dataset(SOURCE, config, progress)
