"""`heedmap evaluate`"""

import json
from importlib import import_module
from pathlib import Path

import click

from heedmap.app.commands.terminal import device_option, progress_bar
from heedmap.attribution.errors import InputError
from heedmap.models.families import family_named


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
        if not family_named(task.task).trainable:
            raise InputError(f"To score a {task.task} model, run heedmap batch on labelled inputs.")
        scores = import_module(f"heedmap.app.commands.{task.task}").evaluate(task, data, limit)
    click.echo(json.dumps(scores, indent=2))
