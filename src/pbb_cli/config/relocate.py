"""The settings with which an unfinished run goes on, when its data or its hardware has moved."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pbb_cli.config.amend import amend
from pbb_cli.config.overrides import key_of
from pbb_cli.settings.schema import VOUCHING, WHEREABOUTS
from pbb_cli.settings.validate import validate
from pbb_cli.store import migrate
from pbb_cli.store.moved_data import DATA_FILES, new_places

log = logging.getLogger(__name__)


def relocate(
    stored: Sequence[dict[str, Any]], arguments: Sequence[str], folder: Path
) -> list[dict[str, Any]]:
    """For a run, or for the jobs of a sweep. Data that `arguments` do not name is looked for near `folder`."""
    configs = [amend(values, arguments, allowed=(*WHEREABOUTS, VOUCHING)) for values in stored]
    for values in configs:
        validate(migrate.settings(values))
    given = set(map(key_of, arguments))
    keys = [key for key in DATA_FILES if f"dataset.{key}" not in given]
    places = new_places(({key: values["dataset"].get(key) for key in keys} for values in configs), folder)
    for old, new in places.items():
        log.info("%s is gone, so %s is read in its place", old, new)
    for dataset in (values["dataset"] for values in configs):
        dataset |= {key: places[dataset[key]] for key in keys if dataset.get(key) in places}
    return configs
