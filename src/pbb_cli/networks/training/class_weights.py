# STUB
# ruff: noqa
from pbb_cli.networks.training.losses import check_class_weights as check_class_weights
