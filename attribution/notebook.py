"""The slot through which results display themselves, so that this package need not know how they are drawn."""

from collections.abc import Callable
from typing import Any

_renderers: list[Callable[[Any], str]] = []


def register(renderer: Callable[[Any], str]) -> None:
    _renderers.append(renderer)


def display(result: object) -> str | None:
    return _renderers[-1](result) if _renderers else None
