"""Where a model may come from, beyond a file: a function in the user's own Python file, a server, or a download."""

import hashlib
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from heedmap.attribution.errors import InputError

if TYPE_CHECKING:
    from heedmap.models.core.model import Model

_CODE = re.compile(r"(?:(?P<name>[^=/\\]+)=)?(?P<file>.+\.py)(?::(?P<function>\w*))?")
_SERVER = re.compile(r"(?:(?P<name>[^=/\\]+)=)?(?P<url>https?://[^,]*)(?P<settings>.*)", re.IGNORECASE | re.DOTALL)
_SETTINGS = {"model": str, "tokenizer": str, "screen": str, "timeout": float, "concurrency": int}  # of `connect`


class Code(str):
    """`NAME=/path/file.py:function`, as the person who starts a command gave it.

    Only this type makes `load` run code. Plain text never does, so nothing that a visitor types or uploads can.
    """

    @property
    def file(self) -> Path:
        return Path(_CODE.fullmatch(self)["file"])  # type: ignore[index]

    def built(self) -> "Model[Any, Any]":
        """The function is run once, however many times the model is asked for, until its file is edited."""
        return self._built(self.file.stat().st_mtime_ns if self.file.is_file() else None)

    @lru_cache(maxsize=8)  # noqa: B019
    def _built(self, edited_at: int | None) -> "Model[Any, Any]":
        from heedmap.models.core.model import Model

        name, file, function = _CODE.fullmatch(self).groups()  # type: ignore[union-attr]
        path = Path(file)
        if not function or not path.is_file():
            cause = f"Name a function, as in {path.name}:build" if path.is_file() else f"{path} does not exist"
            raise InputError(f"{cause}. A model in code is given as file.py:function.")
        try:
            if not callable(build := getattr(_imported(path), function, None)):
                raise InputError(f"{path.name} has no function {function}. Check its name.")
            model = build()
        except InputError:
            raise
        except Exception as error:  # the user's own code raises every kind
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
            where = f"{path.name}, line {lines[-1]}" if lines else path.name
            raise InputError(f"{where}: {type(error).__name__}: {error}") from error
        if not isinstance(model, Model):
            raise InputError(f"{function} in {path.name} gave {type(model).__name__}. Return heedmap.wrap(...).")
        model.name = name or model.name
        return model


class Server(str):
    """`NAME=URL,model=...,screen=...`, with any settings of `connect`, as the person who starts a command gave it.

    Only this type makes `load` send anything to a server. Plain text never does.
    """

    @classmethod
    def of(cls, url: str, settings: Mapping[str, object]) -> "Server | None":
        """None where a setting is an object that no text can name."""
        given = {name: value for name, value in settings.items() if value is not None}
        if not all(isinstance(value, str | os.PathLike | int | float) for value in given.values()):
            return None
        text = ",".join([url, *(f"{name}={value}" for name, value in given.items())])
        return cls(text) if text.count(",") == len(given) else None

    @property
    def host(self) -> str:
        return urlsplit(_SERVER.fullmatch(self)["url"]).netloc.rpartition("@")[2]  # type: ignore[index]

    def connected(self, device: Any) -> "Model[Any, Any]":
        from heedmap.models.tasks.chat.served.model import connect

        name, url, given = _SERVER.fullmatch(self).groups()  # type: ignore[union-attr]
        try:
            pairs = [setting.split("=", 1) for setting in given.split(",")[1:]]
            settings = {key.strip(): _SETTINGS[key.strip()](value.strip()) for key, value in pairs}
        except (KeyError, ValueError):  # which is not quoted, since it may be a key
            raise InputError(
                f"After a server's address and a comma come only these, as NAME=VALUE: {', '.join(_SETTINGS)}. "
                "A key goes in HEEDMAP_API_KEY."
            ) from None
        model = connect(url, **settings, device=device)
        model.name = name or model.name
        return model


def is_address(text: object) -> bool:
    return isinstance(text, str) and _SERVER.fullmatch(text.strip()) is not None


def source_named(text: str, name: str = "") -> str:
    """For a command's own arguments only: `Code` for a Python file, `Server` for an address, and otherwise the text."""
    if server := _SERVER.fullmatch(text):
        return Server(f"{name}={text[server.start('url') :]}" if name else text)
    if (parts := _CODE.fullmatch(text)) is None:
        return text
    name = name or parts["name"]
    return Code(f"{f'{name}=' if name else ''}{Path(parts['file']).expanduser().resolve()}:{parts['function'] or ''}")


def _imported(path: Path) -> Any:
    """As Python runs a script, with the files beside it importable, but without its `__main__` part."""
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # last, where it can shadow no library
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader  # every .py file has them
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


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
