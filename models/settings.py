"""Settings are frozen dataclasses whose annotations hold their limits. Values from users come in through `changed`."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from heedmap.attribution.errors import InputError, require_choice

Settings = TypeVar("Settings")


def between(least: float, most: float) -> Any:
    return Field(ge=least, le=most)


Count = Annotated[int, between(1, 100_000)]
Share = Annotated[float, between(0, 1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Seed = Annotated[int, between(0, 2**32)]


def changed(settings: Settings, *changes: Mapping[str, object]) -> Settings:
    """A checked copy. A value may be text as it was typed, or None for no change. Later changes overrule earlier."""
    values = asdict(settings)  # type: ignore[call-overload]
    groups = _groups(values)
    for change in changes:
        for name, value in change.items():
            require_choice("setting", name := name.replace("-", "_"), groups)
            if value is not None:
                groups[name][name] = value
    try:
        return TypeAdapter(type(settings)).validate_python(values)
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["type"] == "value_error":  # from the dataclass's own __post_init__
            raise fault["ctx"]["error"] from None
        rule = fault["msg"].removeprefix("Input ").partition(", unable")[0]
        raise InputError(f"{fault['loc'][-1]} {rule}, not {fault['input']!r}.") from None


def by_name(settings: Any) -> dict[str, Any]:
    return {name: group[name] for name, group in _groups(asdict(settings)).items()}


def _groups(values: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The dict that holds each setting. Those of a nested dataclass, such as a network's sizes, need no prefix."""
    groups: dict[str, dict[str, Any]] = {}
    for name, value in values.items():
        groups |= _groups(value) if isinstance(value, dict) else {name: values}
    return groups
