"""How often a chat model's answers are right, and how much of them rests on the documents."""

import random
from collections.abc import Iterable
from typing import Any

import pandas as pd

from heedmap.attribution import progress
from heedmap.attribution.batch.items import Item
from heedmap.attribution.batch.work import METHOD_SETTINGS
from heedmap.attribution.errors import GpuMemoryError, InputError
from heedmap.models.task import Task
from heedmap.models.tasks.chat.judge import counted, marked


def scores_on(model: Task[Any], items: Iterable[Item], limit: int | None = None) -> dict[str, Any]:
    """Percentages. `limit` takes a fixed random sample, since a file's first questions are all on one subject."""
    chosen = list(items)
    chosen = random.Random(0).sample(chosen, limit) if limit and limit < len(chosen) else chosen
    rows, failures = [], []
    for done, item in enumerate(chosen):
        progress.report("Answering questions", done, len(chosen))
        try:
            if item.error:
                raise InputError(item.error)
            case = model.problem(
                **{name: value for name, value in item.arguments.items() if name not in METHOD_SETTINGS}
            ).case
            rows.append(counted(case.context) | marked(case.prediction["output"], item.label))
        except GpuMemoryError:
            raise
        except InputError as error:
            failures.append(f"{item.id}: {error}")
    if not rows:
        raise InputError(f"No input could be scored. {' '.join(failures[:1])}")
    table = pd.DataFrame(rows, columns=["sentences", "resting_sentences", "correct", "f1"]).astype(float)
    shares = {"resting_on_documents": table["resting_sentences"].sum() / table["sentences"].sum()}
    if labelled := int(table["correct"].count()):
        shares |= {"holds_answer": table["correct"].mean(), "f1": table["f1"].mean()}
    counts = {"questions": len(rows), "labelled": labelled, "sentences": int(table["sentences"].sum())}
    failed = {"failed": len(failures), "first_failure": failures[0]} if failures else {}
    return counts | {name: round(100 * float(share), 2) for name, share in shares.items()} | failed
