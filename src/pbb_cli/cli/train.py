"""Train a model, certify it, and write a run folder."""

import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

import yaml

from pbb_cli.cli.arguments import Parser
from pbb_cli.cli.console import showing_progress
from pbb_cli.cli.requirements import add_require_and_json, as_overrides
from pbb_cli.config import compose, explain
from pbb_cli.settings.keys import Key, all_keys

_EXAMPLES = """\
examples:
  pbb train dataset=digits
  pbb train dataset=fmnist architecture=cnn4 objective=lambda train.epochs=10
  pbb train dataset=arrays dataset.path=my_data.npz hydra.run.dir=runs/mine
  pbb train dataset=table dataset.path=my_data.csv method=auto --require 'error<=0.1'
  pbb train -m objective=quad,bbb prior=random,learnt seed=0,1,2
  pbb train --help prior.sigma method=svm certify"""


def _overview() -> str:
    groups = "\n".join(
        _wrapped(f"{group}: {', '.join(options)}") for group, options in compose.groups().items()
    )
    keys = _wrapped(", ".join(dict.fromkeys(key.name for key in all_keys() if key.field.name != "name")))
    return (
        f"config groups:\n{groups}\n\nsettings (`pbb train --help KEY` explains one):\n{keys}\n\n{_EXAMPLES}"
    )


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 80, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)


def _explained(key: Key) -> str:
    lines = [key.meaning, f"Default: {explain.default_of(key)}"]
    if key.allowed:
        lines.append(f"Values: {key.allowed}")
    if key.options:
        lines.append(f"For: {key.name.partition('.')[0]}={', '.join(key.options)}")
    return "\n".join([key.name.removesuffix(".name"), *map(_wrapped, lines)])


def main(arguments: Sequence[str]) -> int:
    parser = Parser("train", __doc__, add_help=False)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="a config group or a setting")
    parser.add_argument(
        "-h", "--help", action="store_true", help="show this, or explain the keys that are given"
    )
    parser.add_argument("-m", "--multirun", action="store_true", help="run every combination of a,b,c values")
    parser.add_argument(
        "-c", "--cfg", choices=["job"], help="print the settings that apply, instead of running"
    )
    parser.add_argument("-cd", "--config-dir", type=Path, metavar="DIR", help="a folder of your own configs")
    add_require_and_json(parser)
    options = parser.parse_intermixed_args(arguments)
    if options.help:
        keys = [key for topic in options.overrides for key in explain.keys_about(topic)]
        print("\n\n".join(map(_explained, keys)) if keys else f"{parser.format_help()}\n{_overview()}")
        return 0

    overrides = [*options.overrides, *as_overrides(options.require)]
    with showing_progress() as progress:
        plan = compose.plan(
            overrides, sweep=options.multirun, config_dir=options.config_dir, progress=progress
        )
    for warning in plan.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    if options.cfg:
        print(
            yaml.safe_dump_all([explain.applying(job.config) for job in plan.jobs], sort_keys=False), end=""
        )
        return 0
    if options.multirun:
        from pbb_cli.cli.sweep import start_sweep

        return start_sweep(plan, as_json=options.json)

    from pbb_cli.cli.job import complete_and_print
    from pbb_cli.store.run_folder import RunFolder

    return complete_and_print(
        RunFolder.create(plan.jobs[0].config, plan.folder), is_new=True, as_json=options.json
    )
