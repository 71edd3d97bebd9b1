"""Fashion-MNIST (Xiao, Rasul and Vollgraf)."""

from functools import partial

from pbb_cli.data.sources.mnist import IdxDataset, load_idx_dataset

SOURCE = IdxDataset(
    name="fmnist",
    torchvision_name="FashionMNIST",
    folders=("fashion-mnist", "fashion_mnist", "fashion"),
    more_mirrors=("https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",),
    published_mean=0.2860,
)
load = partial(load_idx_dataset, SOURCE)
