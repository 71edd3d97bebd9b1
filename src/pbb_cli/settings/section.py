"""What a section of settings is: a frozen dataclass whose fields each have a meaning, a default and limits."""

from dataclasses import MISSING, Field, dataclass, field, fields
from typing import Any, ClassVar, dataclass_transform

from pbb_cli.errors import Notice
from pbb_cli.user_code import Code, targets_in

OPTIONS: dict[tuple[type, str], type["Section"]] = {}  # by the group's shared class and the option's name


def setting(
    meaning: str, *, default: Any = MISSING, only_for: tuple[str, ...] = (), must_be: str = "", **limits: Any
) -> Any:
    """Return the field of one key. If a new key's default changes what runs do, `store/migrate.py` needs the old value.

    `only_for` names the options that use the key, if the rest of its group do not. `must_be` says in words what a type
    of several forms allows. `limits` are pydantic's, such as `ge=1`.
    """
    about = {"meaning": meaning, "must_be": must_be, "only_for": only_for}
    return field(default=default, metadata=about | limits)


def own_arguments(meaning: str = "Arguments for your own code, each set as `args.KEY=VALUE`.") -> Any:
    """Return the field `args`, of a section that may name the user's own code."""
    return field(default_factory=dict, hash=False, metadata=setting(meaning).metadata)


def own_title() -> Any:
    return setting(
        "What tables call this option. By default it is the name of your YAML file or function.",
        default=None,
        min_length=1,
        max_length=200,
    )


def only_for(key: Field[Any]) -> tuple[str, ...]:
    return key.metadata.get("only_for", ())


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(setting,))
class Section:
    """Every subclass becomes a dataclass. None imports pydantic, so the numerical code runs without it."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}

    KEY: ClassVar[str] = ""  # its own name in a config, if it may name the user's code
    # What its certificates rest on, and no program can check (V10).
    ASSUMPTIONS: ClassVar[tuple[Notice, ...]] = ()

    def __init_subclass__(cls, option: str | None = None) -> None:
        """With `option`, the class holds the settings of that option of its group, such as `method=svm`."""
        dataclass(cls, frozen=True, kw_only=True)
        if option:
            OPTIONS[cls.__mro__[-3], option] = cls

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        made = {key.name: key.default_factory() for key in fields(cls) if key.default_factory is not MISSING}
        return {key.name: key.default for key in fields(cls) if key.default is not MISSING} | made

    def code(self, name: str = "target") -> Code | None:
        """Return the user's code that a key of this section names, if it names any."""
        values = vars(self)
        target = targets_in(self.KEY, values).get(name)
        return Code(f"{self.KEY}.{name}", target, values["args"]) if target else None

    @property
    def applying(self) -> set[str]:
        """The names of the fields that the chosen option uses."""
        option = getattr(self, "name", None)
        names = {key.name for key in fields(self) if option in only_for(key) or not only_for(key)}
        has_code = names & targets_in(self.KEY, vars(self)).keys()
        return names - (set() if has_code else {"args"}) - (set() if vars(self).get("title") else {"title"})
