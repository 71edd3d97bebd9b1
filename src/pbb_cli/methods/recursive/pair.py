# STUB
# ruff: noqa
from pbb_cli.methods.recursive import EXCESS_INDICATORS as EXCESS_INDICATORS
from pbb_cli.methods.recursive import PredictorPair as PredictorPair
