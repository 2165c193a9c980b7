"""`heedmap train link`, and `heedmap evaluate` for links."""

from pathlib import Path
from typing import Any

import click

from heedmap.app.commands.graph import network_options, train_on_graph
from heedmap.models.data.files.options import ReadOptions


@click.command()
@network_options
def train(**flags: Any) -> None:
    """Train a graph attention network to predict a graph's links, from its edges alone if it has no features."""
    from heedmap.models.training import link

    train_on_graph(link.LinkRecipe, link.settings_for, link.summary_of, "auc", **flags)


def evaluate(
    model: Any, data: Path | None, limit: int | None, options: ReadOptions, directed: bool | None = None
) -> dict[str, Any]:
    """AUC on held-out links. By default, on the graph that the model was trained on."""
    from heedmap.models.training.link import evaluate

    return evaluate(model, model.align(data and str(data), directed=directed, **options.arguments()).graph, limit)
