"""The errors that a user can cause and fix."""

from collections.abc import Collection


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the fix."""


class GpuMemoryError(InputError):
    """The GPU is full. That may be the doing of other programs, so no input is blamed."""


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"Unknown {name} {value!r}. Choose one of: {', '.join(choices)}.")


def require_whole(name: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value.__index__() <= most:
        raise InputError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}.")
