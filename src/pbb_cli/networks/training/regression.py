# STUB
# ruff: noqa
from pbb_cli.networks.training.losses import RegressionLoss as RegressionLoss
