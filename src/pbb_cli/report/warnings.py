# STUB
# ruff: noqa
from pbb_cli.report.notices import no_better_than_guessing as no_better_than_guessing
from pbb_cli.report.notices import require_agreement_with_the_test as require_agreement_with_the_test
from pbb_cli.report.notices import warnings_about as warnings_about
