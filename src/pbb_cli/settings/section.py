"""What a group of settings is: a frozen dataclass whose fields each have a meaning and limits."""

from dataclasses import MISSING, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

from pbb_cli.errors import Notice

if TYPE_CHECKING:
    from pbb_cli.settings.schema import Config

OPTIONS: dict[tuple[type, str], type["Section"]] = {}  # by the group's shared class and the option's name


def setting(
    meaning: str, *, default: Any = MISSING, must_be: str = "", optional: bool = False, **limits: Any
) -> Any:
    """One key. A key that is added after a release needs a `default` that keeps older runs as they were.

    `limits` are pydantic's, such as `ge=1`. `must_be` says in words what a type of several forms allows.
    An `optional` key applies only to the options that list it in `READS`.
    """
    about = {"description": meaning, "json_schema_extra": {"must_be": must_be, "optional": optional}}
    return field(default=default, metadata=about | limits)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(setting,))
class Section:
    """Every subclass becomes a dataclass. None imports pydantic, so the numerical code runs without it."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}

    # The shared keys that this option uses. A method may list sections.
    READS: ClassVar[tuple[str, ...]] = ()
    IGNORES: ClassVar[tuple[str, ...]] = ()  # the keys that it has no use for, though its section is read
    # What its certificates rest on, and no program can check (V10).
    ASSUMPTIONS: ClassVar[tuple[Notice, ...]] = ()

    def __init_subclass__(cls, option: str | None = None) -> None:
        """With `option`, the class holds the settings of that option of its group, such as `method=svm`."""
        dataclass(cls, frozen=True, kw_only=True)
        if option:
            OPTIONS[cls.__mro__[-3], option] = cls

    def reads(self, config: "Config") -> tuple[str, ...]:
        """`READS`, unless it depends on the values."""
        return self.READS
