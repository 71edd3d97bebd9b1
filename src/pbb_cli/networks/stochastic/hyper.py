# STUB
# ruff: noqa
from pbb_cli.networks.stochastic.weights import draw_prior as draw_prior
from pbb_cli.networks.stochastic.weights import hyper_kl as hyper_kl
from pbb_cli.networks.stochastic.weights import squared_distance as squared_distance
