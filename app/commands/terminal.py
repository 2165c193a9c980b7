"""What the commands share: a progress bar and common options."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
from tqdm import tqdm

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError

device_option = click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N.")


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show progress reports on standard error, if that is a terminal."""
    with tqdm(disable=None, leave=False, delay=0.5, bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}") as bar:

        def show(stage: str, done: float, total: float) -> None:
            bar.set_description_str(stage, refresh=False)
            bar.total, bar.n = max(total, done, 1), done
            bar.update(0)

        with progress.listening(show):
            yield


def named_values(pairs: Sequence[str], flag: str) -> dict[str, str]:
    if bad := [pair for pair in pairs if not all(pair.partition("="))]:
        raise InputError(f"{flag} takes NAME=VALUE, not {bad[0]!r}.")
    return {name: value for name, _, value in (pair.partition("=") for pair in pairs)}


def settings_from(pairs: Sequence[str]) -> dict[str, Any]:
    """`--set` values: JSON where they are JSON (3, true, [4, 9]), and otherwise text."""

    def parsed(value: str) -> Any:
        try:
            return json.loads(value)
        except ValueError:
            return value

    return {name.replace("-", "_"): parsed(value) for name, value in named_values(pairs, "--set").items()}
