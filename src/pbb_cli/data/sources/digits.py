"""The 1,797 8×8 digits that come with scikit-learn (Alpaydin and Kaynak)."""

import numpy as np
from sklearn.datasets import load_digits

from pbb_cli.data.dataset import DIGIT_CLASSES, Dataset, RawExamples
from pbb_cli.runtime.monitor import Progress
from pbb_cli.runtime.seeds import shuffled_rows
from pbb_cli.settings.schema import DatasetConfig

_TRAINING_EXAMPLES = 1500  # there is no official test set, so a fixed random 297 serve as one


def load(config: DatasetConfig, progress: Progress) -> Dataset:
    digits = load_digits()
    examples = RawExamples(digits.images[:, None].astype(np.uint8), digits.target.astype(np.int64))
    train, test = np.split(shuffled_rows(len(examples), 0, "digits"), [_TRAINING_EXAMPLES])
    return Dataset(examples.take(train), examples.take(test), DIGIT_CLASSES, unit=16.0)
