# STUB
# ruff: noqa
from pbb_cli.networks.stochastic.prior_scales import scales_for as scales_for
