"""`heedmap evaluate`"""

import json
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import click

from heedmap.app.commands.terminal import device_option, progress_bar
from heedmap.attribution.errors import InputError


@click.command()
@click.argument("model")
@click.option("--data", type=click.Path(path_type=Path), help="By default, the task's test set under HEEDMAP_DATA.")
@click.option("--limit", type=click.IntRange(min=1), help="Score only this many examples.")
@device_option
def evaluate(model: str, data: Path | None, limit: int | None, device: str) -> None:
    """Score MODEL on labelled data, and print the scores as JSON."""
    from heedmap.models.loading import load

    with progress_bar():
        task = load(model, device)
        home = f"heedmap.app.commands.{task.task}"
        if find_spec(home) is None:
            raise InputError(f"To score a {task.task} model, run heedmap batch on labelled inputs.")
        scores = import_module(home).evaluate(task, data, limit)
    click.echo(json.dumps(scores, indent=2))
