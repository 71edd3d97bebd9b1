"""Fashion-MNIST (Xiao, Rasul and Vollgraf)."""

from pbb_cli.data.dataset import Dataset
from pbb_cli.data.idx_datasets import IdxSource, load_idx_dataset
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.schema import DatasetConfig

SOURCE = IdxSource(
    name="fmnist",
    torchvision_name="FashionMNIST",
    folders=("fashion-mnist", "fashion_mnist", "fashion"),
    more_mirrors=("https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",),
    published_mean=0.2860,
)


def load(config: DatasetConfig, progress: Progress) -> Dataset:
    return load_idx_dataset(SOURCE, config, progress)
