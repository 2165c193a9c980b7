"""`heedmap evaluate`"""

import json
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from heedmap.app.commands.flags import code_option, date_order_option, labels_option
from heedmap.app.commands.terminal import device_option, header_option, progress_bar, read_options_in, reading_options
from heedmap.attribution.errors import InputError
from heedmap.models.families import family_named


@click.command()
@click.argument("model")
@click.option("--data", type=click.Path(path_type=Path), help="By default, the task's test set under HEEDMAP_DATA.")
@click.option("--limit", type=click.IntRange(min=1), help="Score only this many examples.")
@reading_options
@header_option
@labels_option
@code_option
@date_order_option
@device_option
def evaluate(model: str, data: Path | None, limit: int | None, device: str, **flags: Any) -> None:
    """Score MODEL on labelled data, and print the scores as JSON."""
    from heedmap.models.loading import load

    with progress_bar():
        task = load(model, device)
        if not family_named(task.task).trainable:
            raise InputError(f"To score a {task.task} model, run heedmap batch on labelled inputs.")
        options = read_options_in(flags)
        of_cohort = {name: value for name, value in flags.items() if value is not None}
        if of_cohort and not family_named(task.task).cohorts:
            raise InputError(f"--labels, --code and --date-order are for patients' records, not a {task.task} model.")
        scores = import_module(f"heedmap.app.commands.{task.task}").evaluate(task, data, limit, options, **of_cohort)
    click.echo(json.dumps(scores, indent=2))
