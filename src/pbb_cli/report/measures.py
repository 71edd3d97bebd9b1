# STUB
# ruff: noqa
from pbb_cli.report.tables.columns import Measure as Measure
from pbb_cli.report.tables.columns import CERTIFICATE as CERTIFICATE
from pbb_cli.report.tables.columns import CROSS_ENTROPY_CERTIFICATE as CROSS_ENTROPY_CERTIFICATE
from pbb_cli.report.tables.columns import KL_PER_EXAMPLE as KL_PER_EXAMPLE
from pbb_cli.report.tables.columns import TEST_ERROR as TEST_ERROR
from pbb_cli.report.tables.columns import TEST_MEAN as TEST_MEAN
from pbb_cli.report.tables.columns import TEST_ENSEMBLE as TEST_ENSEMBLE
from pbb_cli.report.tables.columns import HOLDOUT_BOUND as HOLDOUT
