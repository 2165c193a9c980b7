"""The errors that a user can cause and fix, and the questions that only a user can answer."""

import json
import shlex
from collections.abc import Collection, Mapping
from typing import Any

_MOST_CHOICES_SPELT_OUT = 6
_APPLE_IS_FULL = ("MPS backend out of memory", "Invalid buffer size")


class InputError(ValueError):
    """Bad input, which the user can mend. It is a `ValueError` whose one line names the cause and the fix.

    try:
        model.explain("")
    except heedmap.InputError as error:
        print(error)
    """


class LeftOutError(InputError):
    """A check cannot run on this model. The others go on, and the result gives this reason."""


class Question(InputError):
    """The input does not say something that would change the answer. A page asks it; the library refuses with it.

        try:
            result = model.explain(**arguments)
        except heedmap.Question as question:
            print(question.doubt, list(question.choices))
            result = model.explain(**question.answered(arguments, input("Which? ")))

    Args:
        doubt: What is in doubt, as whole sentences that name no argument.
        argument: The keyword that settles it.
        choices: Each answer in words, and the value that it gives `argument`. Where that argument is a dict, the
            value holds the entries to add to it.
        flag: The command line's flag for `argument`, if it has one. It may be `--set`.
        preview: What had been understood so far, for a page to show beside the question.
    """

    def __init__(
        self, doubt: str, argument: str, choices: Mapping[str, Any], flag: str | None = None, preview: Any = None
    ) -> None:
        super().__init__(doubt, argument, choices, flag, preview)  # so that it survives the way back from a worker
        self.doubt, self.argument, self.choices, self.flag, self.preview = doubt, argument, choices, flag, preview

    def __str__(self) -> str:
        ways = [self._spelt_out(title, value) for title, value in self.choices.items()]
        more = len(ways) - _MOST_CHOICES_SPELT_OUT
        listed = "; or ".join(ways[:_MOST_CHOICES_SPELT_OUT]) + (f"; or one of {more:,} more" if more > 0 else "")
        free = f"{self.argument}=" + (f" ({self.flag})" if self.flag else "")
        return f"{self.doubt} Pass {listed or free}."

    def answered(self, arguments: Mapping[str, Any], choice: str) -> dict[str, Any]:
        """`arguments`, with this question settled by one of its `choices`."""
        given, value = arguments.get(self.argument), self.choices[choice]
        both_dicts = isinstance(given, Mapping) and isinstance(value, Mapping)
        return {**arguments, self.argument: {**given, **value} if both_dicts else value}  # type: ignore[dict-item]

    def _spelt_out(self, title: str, value: Any) -> str:
        keyword = f"{self.argument}={_as_python(value)}"
        setting = value if self.flag != "--set" else {self.argument: json.dumps(value, ensure_ascii=False)}
        flags = f" ({_as_flags(self.flag, setting)})" if self.flag else ""
        return keyword + flags + ("" if json.dumps(title, ensure_ascii=False) in keyword else f" for “{title}”")


class GpuMemoryError(InputError):
    """The GPU is full. That may be the doing of other programs, so no input is blamed."""


class ServerError(InputError):
    """A model's server is down, refuses the key or is no such server. No input is to blame, so a batch stops."""


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a GPU had no room. CUDA raises `torch.OutOfMemoryError`, but Apple's only a RuntimeError that says so."""
    on_apple = isinstance(error, RuntimeError) and str(error).startswith(_APPLE_IS_FULL)
    return on_apple or type(error).__name__ == "OutOfMemoryError"  # by name, since this file imports no torch


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"Unknown {name} {value!r}. Choose one of: {', '.join(choices)}.")


def require_whole(name: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value.__index__() <= most:
        raise InputError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}.")


def _as_python(value: Any) -> str:
    """With double quotes, as the docs write it."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_as_python(key)}: {_as_python(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_as_python, value)) + "]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def _as_flags(flag: str, value: Any) -> str:
    if isinstance(value, bool):
        return flag if value else f"--no-{flag.removeprefix('--')}"
    if isinstance(value, Mapping):
        value = [f"{key}={one}" for key, item in value.items() for one in _listed(item)]
    return " ".join(f"{flag} {shlex.quote(str(one))}" for one in _listed(value))


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
