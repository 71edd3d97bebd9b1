"""The YAML files that settings are composed from, found without loading Hydra."""

from collections.abc import Sequence
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries conf/ inside the package; a checkout has it at the top.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent.parent / "conf"


def options_in(config_dirs: Sequence[Path]) -> dict[str, list[str]]:
    """The options of each config group. Those whose names start with _ are only parts of others."""
    options: dict[str, set[str]] = {}
    for folder in config_dirs:
        for file in (*folder.glob("[!_.]*/[!_]*.yaml"), *folder.glob("hydra/*/[!_]*.yaml")):
            options.setdefault(file.parent.relative_to(folder).as_posix(), set()).add(file.stem)
    return {group: sorted(options[group]) for group in sorted(options)}
