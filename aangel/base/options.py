"""Options are declared once; validation, flags, estimator parameters and docs derive from that."""

import dataclasses
import math
import numbers
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, dataclass_transform

from aangel.base.errors import InputError, suggestion


@dataclasses.dataclass(frozen=True)
class Option:
    meaning: str
    allowed: str
    """What a value may be, in words that follow "must be"."""
    accept: Callable[[Any], Any]
    """A Python value in its plain form; raises ValueError if it is not allowed."""
    from_text: Callable[[str], Any]
    default: Any = None
    unset: str | None = None
    """What happens when the value is None. An option without this needs a value."""
    flag: str | None = None

    def described(self) -> str:
        return f"{self.meaning}: {self.allowed}. Default: {self.unset or self.default}."

    def check(self, name: str, value: Any) -> Any:
        if value is None and self.unset:
            return None
        try:
            return self.accept(value)
        except ValueError, TypeError:
            raise InputError(f"{name} must be {self.allowed}; got {value!r}") from None


def declare(option: Option) -> Any:
    return dataclasses.field(default=option.default, metadata={"option": option})


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError


def integer(meaning: str, *, least: int, most: int = 2**63 - 1, **details: Any) -> Any:
    def accept(value: Any) -> int:
        _require(isinstance(value, numbers.Integral) and not isinstance(value, bool))
        _require(least <= value <= most)
        return int(value)

    bounds = f"of at least {least}" if most == 2**63 - 1 else f"from {least} to {most}"
    return declare(Option(meaning, f"an integer {bounds}", accept, int, **details))


def real(meaning: str, *, positive: bool = False, **details: Any) -> Any:
    def accept(value: Any) -> float:
        _require(isinstance(value, numbers.Real) and math.isfinite(value))
        _require(value > 0 if positive else value >= 0)
        return float(value)

    allowed = "a number above 0" if positive else "a number of at least 0"
    return declare(Option(meaning, allowed, accept, float, **details))


def fraction(meaning: str, *, whole: bool = True, **details: Any) -> Any:
    def accept(value: Any) -> float:
        _require(
            isinstance(value, numbers.Real) and 0 < float(value) <= 1 and (whole or value != 1)
        )
        return float(value)

    allowed = "above 0 and at most 1" if whole else "between 0 and 1"
    return declare(Option(meaning, allowed, accept, float, **details))


def choice(meaning: str, *choices: str, **details: Any) -> Any:
    """The first choice is the default, unless `unset` says what happens without one."""

    def accept(value: Any) -> str:
        _require(isinstance(value, str) and value in choices)
        return str(value)

    allowed = " or ".join(choices) if len(choices) < 3 else "one of " + ", ".join(choices)
    default = None if "unset" in details else choices[0]
    return declare(Option(meaning, allowed, accept, str, default=default, **details))


def text(meaning: str, allowed: str, **details: Any) -> Any:
    def accept(value: Any) -> str:
        _require(isinstance(value, str | os.PathLike) and bool(os.fspath(value)))
        return os.fsdecode(value)

    return declare(Option(meaning, allowed, accept, str, **details))


def names(meaning: str, allowed: str = "column names, such as a,b", **details: Any) -> Any:
    def accept(value: Any) -> list[str]:
        listed = value.split(",") if isinstance(value, str) else list(value)
        _require(all(isinstance(each, str | numbers.Integral) for each in listed))
        return [str(each) for each in listed if each != ""]

    return declare(Option(meaning, allowed, accept, str, **details))


def size(meaning: str, **details: Any) -> Any:
    def accept(value: Any) -> int:
        if isinstance(value, str):
            found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", value.strip().lower())
            if not found:
                raise ValueError
            value = float(found[1]) * 1024 ** " kmgt".index(found[2] or " ")
        _require(isinstance(value, numbers.Real) and 1 << 20 <= float(value) < 1 << 62)
        return int(value)

    return declare(Option(meaning, "a size from 1MB, such as 500MB or 2GB", accept, str, **details))


def switch(meaning: str, default: bool | None = False, **details: Any) -> Any:
    def accept(value: Any) -> bool:
        _require(value in (True, False))
        return bool(value)

    return declare(Option(meaning, "True or False", accept, bool, default=default, **details))


class Declared:
    """Subclasses are dataclasses whose fields come from the functions above."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    @classmethod
    def declared(cls) -> dict[str, Option]:
        return {field.name: field.metadata["option"] for field in dataclasses.fields(cls)}

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        declared = cls.declared()
        for name in values:
            if name not in declared:
                raise InputError(f"unknown option {name}{suggestion(name, declared)}")
        return cls(**{name: declared[name].check(name, value) for name, value in values.items()})


@dataclass_transform(kw_only_default=True)
class Options(Declared):
    """Subclasses become dataclasses by themselves.

    They share these methods, as generating their own would slow the start of every command.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, init=False, repr=False, eq=False)

    def __init__(self, **values: Any) -> None:
        defaults = {name: field.default for name, field in self.__dataclass_fields__.items()}
        for name in values.keys() - defaults.keys():
            raise InputError(f"unknown option {name}{suggestion(name, defaults)}")
        vars(self).update(defaults | values)
        self.__post_init__()

    def __post_init__(self) -> None:
        """Refuse what is wrong only in combination."""

    def __setattr__(self, name: str, _: Any) -> None:
        raise dataclasses.FrozenInstanceError(name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(**{vars(self)})"

    def as_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def only(self, kind: type[Options]) -> dict[str, Any]:
        """The values of those options that a base class declares."""
        return {name: getattr(self, name) for name in kind.declared()}
