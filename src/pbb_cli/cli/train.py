"""Train a model, certify it, and write a run folder."""

from collections.abc import Sequence

from pbb_cli.cli.arguments import COMPLETION_FLAGS, Parser, help_entry
from pbb_cli.cli.console import showing_progress
from pbb_cli.cli.requirements import add_require_and_json, with_requirements
from pbb_cli.config import compose, show
from pbb_cli.config.overrides import groups
from pbb_cli.errors import InputError
from pbb_cli.settings.keys import Key, all_keys

_EXAMPLES = """\
examples:
  pbb train dataset=digits
  pbb train dataset=fmnist architecture=cnn4 objective=lambda train.epochs=10
  pbb train dataset=arrays dataset.path=my_data.npz hydra.run.dir=runs/mine
  pbb train dataset=table dataset.path=my_data.csv method=auto --require 'error<=0.1'
  pbb train -m objective=quad,bbb prior=random,learnt seed=0,1,2
  pbb train --help prior.sigma method=svm certify
  pbb train prior=random --cfg job --package prior
  eval "$(pbb train -sc install=bash)\""""
_INFO_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def _overview() -> str:
    listed = "\n".join(help_entry(f"{group}: {', '.join(options)}") for group, options in groups().items())
    keys = help_entry(", ".join(dict.fromkeys(key.name for key in all_keys() if key.field.name != "name")))
    return (
        f"config groups:\n{listed}\n\nsettings (`pbb train --help KEY` explains one):\n{keys}\n\n{_EXAMPLES}"
    )


def _explained(key: Key) -> str:
    lines = [key.meaning, f"Default: {show.default_of(key)}"]
    if key.allowed:
        lines.append(f"Values: {key.allowed}")
    if key.options:
        lines.append(f"For: {key.section}={', '.join(key.options)}")
    return "\n".join([key.name.removesuffix(".name"), *map(help_entry, lines)])


def _parser() -> Parser:
    parser = Parser("train", __doc__, add_help=False)
    parser.add_overrides("a config group or a setting")
    parser.add_argument(
        "-h", "--help", action="store_true", help="show this, or explain the keys that are given"
    )
    parser.add_argument("-m", "--multirun", action="store_true", help="run every combination of a,b,c values")
    parser.add_config_dir()
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument(
        "-c",
        "--cfg",
        choices=["job", "hydra", "all"],
        help="instead of running, print the settings that apply, or Hydra's own, or all as they were composed",
    )
    instead.add_argument(
        "-i",
        "--info",
        nargs="?",
        const="all",
        choices=_INFO_TOPICS,
        metavar="TOPIC",
        help=f"instead of running, print how Hydra composes the config: {', '.join(_INFO_TOPICS)}",
    )
    parser.add_argument("-p", "--package", metavar="KEY", help="with --cfg, print only this section or key")
    parser.add_argument("--resolve", action="store_true", help="with --cfg, fill in ${…}; job always does")
    parser.add_argument(  # for the help: `main.py` has acted on it before this module loads
        *COMPLETION_FLAGS,
        metavar="install=SHELL",
        help="print the script for tab completion in bash, zsh or fish",
    )
    add_require_and_json(parser)
    return parser


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    if options.help:
        keys = [key for topic in options.overrides for key in show.keys_about(topic)]
        print("\n\n".join(map(_explained, keys)) if keys else f"{parser.format_help()}\n{_overview()}")
        return 0
    if not options.cfg and (options.resolve or options.package):
        flag = "--resolve" if options.resolve else "--package"
        raise InputError(f"{flag} changes what --cfg prints. Add --cfg job, --cfg hydra or --cfg all.")

    overrides = with_requirements(options.overrides, options.require)
    package = None if options.package == "_global_" else options.package
    if options.info or options.cfg in ("hydra", "all"):
        tree = compose.unchecked(overrides, options.config_dir)
        if options.info:
            text = show.info(tree, options.info)
        else:
            text = show.composition(tree, package, only_hydra=options.cfg == "hydra", resolve=options.resolve)
        print(text, end="")
        return 0
    with showing_progress() as progress:
        plan = compose.plan(
            overrides, sweep=options.multirun or None, config_dir=options.config_dir, progress=progress
        )
    if options.cfg:
        print("---\n".join(show.job_settings(job, package) for job in plan.jobs), end="")
        return 0
    plan.require_obeyed()
    if plan.is_sweep:
        from pbb_cli.cli.sweep import start_sweep

        plan.require_sound_code()
        return start_sweep(plan, as_json=options.json)

    from pbb_cli.cli.job import complete_and_print
    from pbb_cli.store.run_folder import RunFolder

    return complete_and_print(
        RunFolder.create(plan.jobs[0].config, plan.folder), is_new=True, as_json=options.json
    )
