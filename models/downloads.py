"""Whether the work in hand may fetch anything. A shared server's visitors may not."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from heedmap.attribution.errors import InputError

_allowed = ContextVar("downloads_allowed", default=True)


@contextmanager
def downloads_allowed(allowed: bool) -> Iterator[None]:
    token = _allowed.set(allowed)
    try:
        yield
    finally:
        _allowed.reset(token)


def require_download(name: str) -> None:
    if not _allowed.get():
        raise InputError(f"{name} is not on this server, which downloads nothing for visitors. Ask its operator.")
