# STUB
# ruff: noqa
from pbb_cli.networks.stochastic.prior_scales import PER_TENSOR as PER_TENSOR
from pbb_cli.networks.stochastic.prior_scales import ScaleGrid as ScaleGrid
