"""The manual's list of settings and its reference of the Python API, from their descriptions in the source."""

import functools
import inspect
import itertools
import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from pbb_cli import api
from pbb_cli.config.show import default_of
from pbb_cli.settings.keys import Key, all_keys

_WIDTH = 120
_RANGE = re.compile(r", or a (whole )?number from .*")
_ECHO = re.compile(r"As `[\w.]+`, for the prior\.")
# The options whose keys are only listed. Another page describes each, and `--help` explains its keys.
_LISTED = {
    *("assess", "boosting", "dziugaite_roy", "gibbs", "lifelong", "meta", "pbgnet", "recursive"),
    *("sensitivity", "subsample", "svm", "linear_tasks", "predictions", "synthetic", "gabor", "lean"),
    *("damped", "entropy_sgd", "suzuki"),
}


def _wrapped(text: str, marker: str = "") -> str:
    """Return the text as one paragraph, or as an item of a list if `marker` is its bullet."""
    return textwrap.fill(
        " ".join(text.split()),
        _WIDTH,
        initial_indent=marker,
        subsequent_indent=" " * len(marker),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _with_default(key: Key) -> str:
    name, default = key.name.removesuffix(".name"), default_of(key)
    if " " in default:  # its options have different defaults
        return f"`{name}` ({default})"
    return f"`{name}`" if default == "null" else f"`{name}={default}`"


def _values(key: Key) -> str:
    """Return the allowed values, unless the meaning and the default show them or they are only a range or a boolean."""
    allowed = _RANGE.sub("", key.allowed)
    has_range = any(limit in key.field.metadata for limit in ("ge", "gt", "le", "lt"))
    shown = {"true", "false", default_of(key), *re.findall(r"`(.+?)`", key.meaning)}
    is_shown = shown.issuperset(re.split(r", | or ", allowed))
    return "" if not allowed or has_range or is_shown else f" Values: {key.allowed}."


def _setting(key: Key) -> str:
    text = f"{_with_default(key)}: {key.meaning}{_values(key)}"
    if len(key.options) > 1 and not key.owners:
        text += f" For {', '.join(f'`{option}`' for option in key.options)}."
    return _wrapped(text, "- ")


def _items(keys: list[Key]) -> str:
    """Return a list of the keys. The prior's keys that only refer to the posterior's share the last item."""
    echoes = [key for key in keys if _ECHO.fullmatch(key.meaning)]
    items = [_setting(key) for key in keys if key not in echoes]
    if echoes:
        names = ", ".join(map(_with_default, echoes))
        items.append(_wrapped(f"{names}: As in `optimizer` and `train`, for the prior.", "- "))
    return "\n".join(items)


def settings() -> str:
    """Return a list of each section's shared keys, followed by a list for each option that has its own."""
    sections: dict[str, dict[tuple[str, ...], list[Key]]] = {}
    common: dict[str, list[Key]] = {"args": [], "title": []}  # these mean the same in every section
    for key in all_keys():
        section, owners = key.name.rpartition(".")[0], key.options if len(key.options) == 1 else key.owners
        if key.field.name in common:
            common[key.field.name].append(key)
        else:
            sections.setdefault(section, {}).setdefault(owners, []).append(key)
    blocks = []
    for section, lists in sections.items():
        if section:
            blocks.append(f"### `{section}`")
        for owners, keys in lists.items():
            title = f"**{', '.join(f'`{section}={owner}`' for owner in owners)}**"
            if owners and _LISTED.issuperset(owners):
                blocks.append(_wrapped(f"{title}: {', '.join(map(_with_default, keys))}."))
            else:
                blocks += [title, _items(keys)] if owners else [_items(keys)]
    for keys in common.values():
        names = ", ".join(f"`{key.name}`" for key in keys)
        blocks[0] += "\n" + _wrapped(f"{names}: {keys[0].meaning}", "- ")
    return "\n\n".join(blocks)


def _signature(name: str, function: Callable[..., Any]) -> str:
    """Return the call without `self` or annotations. A default that is no plain value is shown as an ellipsis."""
    parameters = []
    for each in inspect.signature(function).parameters.values():
        is_plain = each.default is each.empty or isinstance(each.default, str | float | int | tuple | None)
        if each.name != "self":
            parameters.append(each.replace(annotation=each.empty, default=each.default if is_plain else ...))
    return f"{name}{inspect.Signature(parameters)}".replace("=Ellipsis", "=…")


def _entry(title: str, docstring: str | None, marker: str = "") -> str:
    """Return a name in bold, followed by its docstring, whose paragraphs and lists are wrapped again."""
    text = f"**`{title}`** {inspect.cleandoc(docstring or '')}"
    if marker:
        return _wrapped(text, marker)
    return "\n\n".join(map(_paragraph, text.split("\n\n")))


def _paragraph(text: str) -> str:
    lead, *items = re.split(r"^- ", text, flags=re.MULTILINE)
    return "\n".join(filter(None, [_wrapped(lead), *(_wrapped(item, "- ") for item in items)]))


def _members(cls: type) -> Iterator[str]:
    for name, member in vars(cls).items():
        if name.startswith("_"):
            continue
        if isinstance(member, property | functools.cached_property):
            yield _entry(name, member.__doc__, "- ")
        elif inspect.isfunction(member):
            yield _entry(_signature(name, member), member.__doc__, "- ")


def _class(name: str, cls: type) -> str:
    """Return the class's docstring and its members. A dataclass describes its fields in its docstring."""
    if not is_dataclass(cls):
        return "\n\n".join(filter(None, [_entry(name, cls.__doc__), "\n".join(_members(cls))]))
    docstring = cls.__doc__ or ""
    if docstring.startswith(f"{name}("):  # `dataclass` wrote this signature in place of a missing docstring
        docstring = f"Its fields are {', '.join(f'`{field.name}`' for field in fields(cls))}."
    return _entry(name, docstring)


def python_api() -> str:
    """Return the module's docstring and every name of `api.__all__`, grouped by kind."""
    kinds: dict[str, list[str]] = {"Functions": [], "Classes": [], "Bounds": [], "Exceptions": []}
    own_first = sorted(api.__all__, key=lambda name: inspect.getmodule(getattr(api, name)) is not api)
    for name in own_first:
        value = getattr(api, name)
        is_bound = getattr(value, "__module__", "").startswith("pbb_cli.bounds")
        if inspect.isclass(value):
            kind = "Exceptions" if issubclass(value, Exception) else "Bounds" if is_bound else "Classes"
            kinds[kind].append(_class(name, value))
        elif callable(value):
            kinds["Bounds" if is_bound else "Functions"].append(
                _entry(_signature(name, value), value.__doc__)
            )
        else:
            kinds["Bounds"].append(
                _entry(name, "Maps each name in [the catalogue](bounds.md#the-catalogue) to its bound.")
            )
    introduction = map(_paragraph, inspect.cleandoc(api.__doc__ or "").split("\n\n"))
    sections = ([f"## {kind}", *entries] for kind, entries in kinds.items())
    return "\n\n".join(itertools.chain(introduction, *sections))
