"""Exact match and F1 of a model on labelled questions."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError
from heedmap.models.data.squad import Example
from heedmap.models.tasks.qa.metrics import exact_match, f1
from heedmap.models.tasks.qa.task import QATask

AT_ONCE = 64


def scores_on(model: QATask, examples: Sequence[Example], limit: int | None = None) -> dict[str, Any]:
    """Percentages. `limit` takes a fixed random sample, since a file's first questions are all on one subject."""
    labelled = [example for example in examples if example.answers or example.impossible]
    if not labelled:
        raise InputError("None of these questions has a labelled answer to score against. Use a dev or training file.")
    chosen = random.Random(0).sample(labelled, limit) if limit and limit < len(labelled) else labelled
    chosen = sorted(chosen, key=lambda example: len(example.passage))
    rows = []
    for first in range(0, len(chosen), AT_ONCE):
        progress.report("Answering questions", first, len(chosen))
        some = chosen[first : first + AT_ONCE]
        for example, found in zip(some, model.predict_many([(one.question, one.passage) for one in some]), strict=True):
            truths = [answer.text for answer in example.answers]
            rows.append((exact_match(found.answer, truths), f1(found.answer, truths)))
    scores = 100 * np.array(rows)
    return {
        "questions": len(rows),
        "unlabelled": len(examples) - len(labelled),
        "exact_match": round(float(scores[:, 0].mean()), 2),
        "f1": round(float(scores[:, 1].mean()), 2),
        "f1_standard_error": round(float(scores[:, 1].std() / len(rows) ** 0.5), 2),
    }
