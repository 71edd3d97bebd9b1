"""What a section of settings is: a frozen dataclass whose fields each have a meaning, a default and limits."""

from dataclasses import MISSING, Field, dataclass, field, fields
from typing import Any, ClassVar, dataclass_transform

from pbb_cli.errors import Notice

OPTIONS: dict[tuple[type, str], type["Section"]] = {}  # by the group's shared class and the option's name


def setting(
    meaning: str, *, default: Any = MISSING, only_for: tuple[str, ...] = (), must_be: str = "", **limits: Any
) -> Any:
    """Return the field of one key. If a new key's default changes what runs do, `store/migrate.py` needs the old value.

    `only_for` names the options that use the key, if the rest of its group do not. `must_be` says in words what a type
    of several forms allows. `limits` are pydantic's, such as `ge=1`.
    """
    about = {"description": meaning, "json_schema_extra": {"must_be": must_be, "only_for": only_for}}
    return field(default=default, metadata=about | limits)


def only_for(key: Field[Any]) -> tuple[str, ...]:
    return key.metadata.get("json_schema_extra", {}).get("only_for", ())


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(setting,))
class Section:
    """Every subclass becomes a dataclass. None imports pydantic, so the numerical code runs without it."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}

    # What its certificates rest on, and no program can check (V10).
    ASSUMPTIONS: ClassVar[tuple[Notice, ...]] = ()

    def __init_subclass__(cls, option: str | None = None) -> None:
        """With `option`, the class holds the settings of that option of its group, such as `method=svm`."""
        dataclass(cls, frozen=True, kw_only=True)
        if option:
            OPTIONS[cls.__mro__[-3], option] = cls

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {key.name: key.default for key in fields(cls) if key.default is not MISSING}

    @property
    def applying(self) -> set[str]:
        """The names of the fields that the chosen option uses."""
        option = getattr(self, "name", None)
        return {key.name for key in fields(self) if option in only_for(key) or not only_for(key)}
