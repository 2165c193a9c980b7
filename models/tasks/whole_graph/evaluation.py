"""How well a model predicts the labels of a set of graphs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError
from heedmap.models.data.graphs.graph_set import GraphSet
from heedmap.models.readouts import Regression
from heedmap.models.tasks.whole_graph.task import WholeGraphTask


def evaluate(model: WholeGraphTask, data: GraphSet, limit: int | None = None) -> dict[str, Any]:
    """On the test part of the set that it was trained on, or of a set that marks one. Otherwise, on all the graphs."""
    truths, training = _truths(model, data), model.config["training"]
    if model.config.get("data_sha256") == data.sha256:
        on, rows = (
            f"the test part of its {training['split']} split",
            data.split(training["split"], training["seed"])["test"],
        )
    elif data.marks and "test" in data.marks:
        on, rows = "the graphs marked as test", np.flatnonzero(np.array(data.marks) == "test")
    else:
        on, rows = "all labelled graphs, including any that were trained on", np.arange(len(data.graphs))
    rows = rows[~np.isnan(truths[rows]).all(axis=1)][:limit]
    if not len(rows):
        raise InputError(f"{data.name} has no labelled graphs to evaluate on. Name the label column.")
    outputs: list[list[float]] = []
    for row in rows:
        progress.report("Predicting", len(outputs), len(rows))
        predicted = model.predict(smiles=data.smiles[row]) if data.smiles else model.predict(graph=data.graphs[row])
        outputs.append([*(predicted.values if isinstance(predicted, Regression) else predicted.probabilities).values()])
    scores = scores_of(np.array(outputs), truths[rows], model.outputs.returns, threshold=0.5)
    return {"data": data.name, "on": on, "graphs": len(rows), **scores, "notes": list(data.notes)}


def scores_of(outputs: NDArray[Any], truths: NDArray[Any], returns: str, threshold: float) -> dict[str, float]:
    """RMSE for values and otherwise accuracy, over the truths that are known. A label holds above `threshold`."""
    known = ~np.isnan(truths)
    if returns == "values":
        return {"rmse": float(np.sqrt(np.mean((outputs - truths)[known] ** 2)))}
    predicted = outputs.argmax(axis=1, keepdims=True) if returns == "logits" else outputs > threshold
    return {"accuracy": float((predicted == truths)[known].mean())}


def _truths(model: WholeGraphTask, data: GraphSet) -> NDArray[np.float64]:
    """In the model's own order of classes or outputs."""
    targets, names = data.targets, model.class_names
    if not targets.names:
        raise InputError(f"{data.name} has no labels to evaluate on. Name the label column.")
    if model.outputs.returns == targets.returns == "logits":
        indices = np.array([*map(model.outputs.index_of, targets.names), np.nan])
        return indices[np.nan_to_num(targets.rows, nan=-1).astype(np.int64)]
    if model.outputs.returns != targets.returns or len(names) != len(targets.names):
        raise InputError(
            f"{model.name} predicts {', '.join(names[:5])}, and the labels of {data.name} are of another kind."
        )
    return (
        targets.rows if len(names) == 1 else targets.rows[:, np.argsort([*map(model.outputs.index_of, targets.names)])]
    )
