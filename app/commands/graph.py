"""`heedmap train graph`, and `heedmap evaluate` for graphs."""

import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from heedmap.app.commands.terminal import device_option, named_values, progress_bar, reading_options
from heedmap.models.data.files.options import ReadOptions


@click.command()
@click.option("--data", default="cora", show_default=True, help="cora, citeseer, motifs, or your own folder or file.")
@click.option("--out", type=Path, required=True, help="The checkpoint folder.")
@click.option("--label", help="The node table's column of classes. [label or class]")
@click.option(
    "--directed/--undirected", default=None, help="Overrule the files. Tables that do not say are undirected."
)
@click.option("--layer", type=click.Choice(["gat", "gatv2"]), help="[gat]")
@click.option("--epochs", type=int, help="The most epochs. Training stops sooner when validation stops improving.")
@click.option("--set", "changes", multiple=True, metavar="NAME=VALUE", help="Change one setting, such as heads=4.")
@click.option(
    "--runs", type=click.IntRange(1, 100), default=1, help="Try this many seeds; keep the best on validation."
)
@click.option("--seed", type=click.IntRange(0, 2**31), default=0, show_default=True)
@reading_options
@device_option
def train(
    data: str,
    out: Path,
    label: str | None,
    directed: bool | None,
    columns: dict[str, Any] | None,
    sheet: str | None,
    encoding: str | None,
    changes: tuple[str, ...],
    runs: int,
    device: str,
    **flags: Any,
) -> None:
    """Train a graph attention network to class the nodes of a graph."""
    from heedmap.models.data.graphs.sources import graph_of
    from heedmap.models.settings import changed
    from heedmap.models.training.graph import GraphRecipe, GraphSettings, settings_for, summary_of
    from heedmap.models.training.loop import Run
    from heedmap.models.training.resuming import require_run_folder

    require_run_folder(out, GraphRecipe.task, GraphSettings())
    graph = graph_of(data, directed=directed, label=label, columns=columns, sheet=sheet, encoding=encoding)
    settings = changed(settings_for(graph), flags, named_values(changes, "--set"))
    for note in graph.notes:
        click.echo(f"Caution: {note}")
    best, tests = None, []
    for run in range(settings.seed, settings.seed + runs):
        with progress_bar():
            checkpoint = Run(GraphRecipe(graph, replace(settings, seed=run), device)).train()
        click.echo(f"Seed {run}: {summary_of(checkpoint)}")
        scores = checkpoint.config["scores"]
        tests += [scores["test_accuracy"]] if "test_accuracy" in scores else []
        rank = (scores["validation_accuracy"], -scores["validation_loss"], -run)
        if best is None or rank > best:
            best, kept = rank, run
            checkpoint.save(out)
    if len(tests) > 1:
        click.echo(
            f"Mean test accuracy {statistics.mean(tests):.2%}, standard deviation {statistics.stdev(tests):.2%}."
        )
    click.echo(f"Saved seed {kept} to {out}.")


def evaluate(model: Any, data: Path | None, limit: int | None, options: ReadOptions) -> dict[str, Any]:
    """Accuracy on a graph's test nodes. By default, on the graph that the model was trained on."""
    from heedmap.models.tasks.graph.evaluation import evaluate

    return evaluate(model, model.fit(data and str(data), **options.arguments()).graph, limit)
