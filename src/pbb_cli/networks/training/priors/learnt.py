# STUB
# ruff: noqa
from pbb_cli.networks.training.point_estimate import OrdinaryLearner as OrdinaryLearner
