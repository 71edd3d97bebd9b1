"""Find a data set, or download it, and say what it holds. Useful before going offline."""

from collections.abc import Sequence

from pbb_cli import components
from pbb_cli.cli.arguments import Parser
from pbb_cli.cli.console import showing_progress
from pbb_cli.config import compose
from pbb_cli.user_code import title


def main(arguments: Sequence[str]) -> int:
    parser = Parser("data", __doc__)
    parser.add_argument("name", choices=components.names("dataset"))
    parser.add_overrides("such as dataset.root=DIR")
    options = parser.parse_intermixed_args(arguments)

    plan = compose.plan([f"dataset={options.name}", *options.overrides])
    plan.require_obeyed()
    config = plan.jobs[0].config.dataset
    with showing_progress() as progress:
        dataset = components.load("dataset", config.name).load(config, progress)
    print(
        f"{title(vars(config))}: {len(dataset.train):,} training and {len(dataset.test or ()):,} test examples "
        f"of shape {dataset.train.inputs.shape[1:]}, SHA-256 {dataset.sha256()}"
    )
    return 0
