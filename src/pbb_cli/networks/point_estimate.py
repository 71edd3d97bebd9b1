# STUB
# ruff: noqa
from pbb_cli.networks.training.point_estimate import sgd_plan as sgd_plan
from pbb_cli.networks.training.point_estimate import train_ordinarily as train_ordinarily
