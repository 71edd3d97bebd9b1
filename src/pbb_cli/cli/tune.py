"""Search settings without spoiling the certificate, then train with the winner."""

import importlib.util
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, fields, replace
from pathlib import Path

from pbb_cli.cli.arguments import Parser, help_entry
from pbb_cli.cli.console import logging_to, showing_progress
from pbb_cli.cli.job import complete_and_print, interrupted
from pbb_cli.cli.requirements import add_require_and_json, with_requirements
from pbb_cli.config.amend import relocate
from pbb_cli.config.compose import Job, asked_for, keys_in
from pbb_cli.config.overrides import key_of, spell
from pbb_cli.config.space import Space, TuneSettings, read_space, read_tune_settings
from pbb_cli.errors import InputError, RunError, shell_word
from pbb_cli.report.grid import printable
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.keys import Key
from pbb_cli.settings.validate import flatten, in_effect, to_plain, validate
from pbb_cli.store import migrate
from pbb_cli.store.folders import command_for, locked
from pbb_cli.store.tuning_folder import Tuning, TuningFolder
from pbb_cli.trackers.relay import require_extra
from pbb_cli.tuning.data_budget import check_space
from pbb_cli.user_code import require_consent

_KEYS = [Key(f"tune.{field.name}", field) for field in fields(TuneSettings)]
_EXAMPLES = """\
ways to give several values (quote them for your shell):
  objective=quad,kl                  'prior.dropout=choice(0,0.2)'
  'prior.epochs=range(10,50,10)'     'prior.dropout=interval(0,0.5)'
  'prior.lr=tag(log,interval(1e-4,1e-2))'

example:
  pbb tune dataset=digits 'prior.lr=tag(log,interval(1e-4,1e-2))' \\
    'prior.dropout=interval(0,0.5)' tune.trials=10 hydra.run.dir=runs/tuned"""


def _epilog() -> str:
    entries = [help_entry(f"{spell(key.name, key.field.default)}: {key.meaning}") for key in _KEYS]
    return "\n".join(["settings of the search:", *entries, "", _EXAMPLES])


@dataclass(frozen=True)
class _Request:
    space: Space
    settings: TuneSettings
    allow_code: bool


def main(arguments: Sequence[str]) -> int:
    parser = Parser("tune", __doc__, _epilog())
    parser.own_keys = _KEYS
    parser.add_overrides("as for `pbb train`; those with several values are searched")
    parser.add_config_dir()
    add_require_and_json(parser)
    options = parser.parse_intermixed_args(arguments)

    folders = [argument for argument in options.overrides if argument.startswith("hydra.run.dir=")]
    typed = tuple(
        with_requirements([each for each in options.overrides if each not in folders], options.require)
    )
    config_dir = options.config_dir and options.config_dir.absolute()
    request = _request(typed, Path.cwd(), config_dir, allow_code=True)
    plan = request.space.plan([*request.space.arguments_at(request.space.first), *folders])
    jobs = tuple(map(Job, request.space.all_landmarks))  # `check_space` has seen to the searched keys
    replace(plan, jobs=jobs, given=asked_for(request.space.fixed)).require_obeyed()

    record = Tuning(
        arguments=typed,
        directory=str(Path.cwd()),
        config_dir=config_dir and str(config_dir),
        config=to_plain(plan.jobs[0].config),
    )
    if plan.folder and _holds_this_unfinished_search(folder := TuningFolder(plan.folder), record):
        return _complete(folder, request, as_json=options.json)
    return _complete(TuningFolder.create(record, plan.folder), request, is_new=True, as_json=options.json)


def resume_search(folder: TuningFolder, moved: Sequence[str], *, allow_code: bool) -> int:
    record = folder.read()
    require_consent([record.config], folder.path, allowed=allow_code)
    config_dir = Path(record.config_dir) if record.config_dir else None
    if config_dir and not config_dir.is_dir():
        raise InputError(
            f"The search's config folder {config_dir} is gone. Repeat its `pbb tune` command, with --config-dir "
            "naming the new place."
        )
    with showing_progress():
        (relocated,) = relocate([record.config], moved, folder.path)
    stored = flatten(record.config)
    changed = {key: value for key, value in flatten(relocated).items() if value != stored.get(key)}
    typed = [argument for argument in record.arguments if key_of(argument) not in changed]
    typed += [spell(key, value) for key, value in changed.items()]
    if earlier := migrate.retuned_settings(record.config):
        usable = in_effect(validate(migrate.settings(record.config))).keys() - keys_in(typed)
        typed += [spell(key, value) for key, value in earlier.items() if key in usable]
    request = _request(typed, Path(record.directory), config_dir, allow_code=allow_code)
    return _complete(folder, request, moved=moved)


def _request(typed: Sequence[str], directory: Path, config_dir: Path | None, *, allow_code: bool) -> _Request:
    settings, space = read_tune_settings(typed), read_space(typed, directory, config_dir)
    check_space(space)
    if importlib.util.find_spec("optuna") is None:
        raise InputError("`pbb tune` needs Optuna. In the pbb checkout, run `pip install '.[tune]'`.")
    require_extra(space.first_config.logger)  # now, and not when the search is over
    return _Request(space, settings, allow_code)


def _holds_this_unfinished_search(folder: TuningFolder, record: Tuning) -> bool:
    """Return whether the command may go on in this folder. A finished search would not notice that its data changed."""
    if not folder.exists or folder.run.finished:
        return False
    return folder.read().arguments == record.arguments


def _complete(
    folder: TuningFolder,
    request: _Request,
    *,
    moved: Sequence[str] = (),
    is_new: bool = False,
    as_json: bool = False,
) -> int:
    configs = [to_plain(config) for config in request.space.all_landmarks]
    require_consent(configs, folder.path, allowed=request.allow_code)
    try:
        with showing_progress() as progress, locked(folder.path), logging_to(folder.run.log):
            if not folder.run.launched:
                _search(folder, request, progress)
    except KeyboardInterrupt:
        raise interrupted(command_for("resume", folder.path, configs, moved)) from None
    except (InputError, RunError):
        if is_new and folder.holds_no_work:
            folder.discard()
        raise
    if as_json or not folder.run.finished:  # the final run may be long, so the winner is shown before it too
        print(f"{_winner(folder)}\n", file=sys.stderr)
    with nullcontext() if as_json else ending_with_the_winner(folder):
        return complete_and_print(folder.run, is_new=False, as_json=as_json)


@contextmanager
def ending_with_the_winner(folder: TuningFolder) -> Iterator[None]:
    """Print the winner after a block that finishes the final run, even if that run fails a requirement."""
    try:
        yield
    finally:
        if folder.exists and folder.run.finished:
            print(_winner(folder))


def _winner(folder: TuningFolder) -> str:
    return f"\nThe winning settings, as a command:\n  {printable(folder.read().command or '')}"


def _search(folder: TuningFolder, request: _Request, progress: Progress) -> None:
    """Run the trials and write the final run's settings, after which the folder is that of an ordinary run."""
    from pbb_cli.tuning.search import Search  # torch takes seconds to import, so config errors come first

    space = request.space
    arguments = Search(folder, space, request.settings, progress, allow_code=request.allow_code).run()
    config = to_plain(space.plan(arguments).jobs[0].config)
    require_consent([config], folder.path, allowed=request.allow_code)
    flags = ["--config-dir", str(space.config_dir)] if space.config_dir else []
    command = " ".join(map(shell_word, ["pbb", "train", *flags, *arguments]))
    folder.write(replace(folder.read(), command=command))
    folder.run.write_config(config)
