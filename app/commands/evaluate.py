"""`heedmap evaluate`"""

import inspect
import json
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from heedmap.app.commands.flags import (
    code_option,
    date_order_option,
    labels_option,
    partial_bundle_option,
    value_units_option,
)
from heedmap.app.commands.terminal import device_option, header_option, progress_bar, read_options_in, reading_options
from heedmap.attribution.errors import InputError
from heedmap.models.data.files.options import ReadOptions


@click.command()
@click.argument("model")
@click.option("--data", type=click.Path(path_type=Path), help="By default, the task's test set under HEEDMAP_DATA.")
@click.option("--limit", type=click.IntRange(min=1), help="Score only this many examples.")
@reading_options
@header_option
@click.option("--directed/--no-directed", default=None, help="Whether a graph's edges run one way.")
@labels_option
@code_option
@value_units_option
@partial_bundle_option
@date_order_option
@device_option
def evaluate(model: str, data: Path | None, limit: int | None, device: str, **flags: Any) -> None:
    """Score MODEL on labelled data, and print the scores as JSON."""
    from heedmap.models.loading import load

    with progress_bar():
        task = load(model, device)
        options = read_options_in(flags)
        if len(task.tasks) > 1:
            task = _task_for(task, data, options)
        if not find_spec(f"heedmap.app.commands.{task.task}"):
            raise InputError(f"To score a {task.task} model, run heedmap batch on labelled inputs.")
        score = import_module(f"heedmap.app.commands.{task.task}").evaluate
        given = {name: value for name, value in flags.items() if value is not None}
        if foreign := given.keys() - inspect.signature(score).parameters.keys():
            flag = next(one.opts[0] for one in evaluate.params if one.name in foreign)
            raise InputError(f"{flag} is not for a {task.task} model. Leave it out.")
        scores = score(task, data, limit, options, **given)
    click.echo(json.dumps(scores, indent=2))


def _task_for(model: Any, data: Path | None, options: ReadOptions) -> Any:
    """With no data, it is the last of its tasks, since only that one has a test set for such a model."""
    from heedmap.models.batch.run import Signature, signature_for

    signatures = Signature.all_of(model)
    return model.tasks[(signatures[-1] if data is None else signature_for(signatures, data, options, {})).task]
