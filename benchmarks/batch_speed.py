"""A batch on one core beside our own loop over `explain`. The batch also writes its files; the loop keeps nothing."""

from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import heedmap
from benchmarks import risk_inputs
from benchmarks.harness import INTEGRATED_GRADIENTS, MASKED_QA, Row, Scale, real_data, timed
from heedmap.models.data.squad import read_squad
from heedmap.models.text.spans import sentence_spans

INPUTS = 1000
WARM_UP = 4
LONGEST_SENTENCE = 160  # characters

Inputs = list[dict[str, Any]]


def rows(scale: Scale) -> Iterator[Row]:
    count = scale.count(INPUTS, 32)
    yield beside_the_loop("ICU stays", heedmap.load("icu-risk", "cpu"), risk_inputs.real_inputs(count), 3)
    yield beside_the_loop("short `qanet` inputs", heedmap.load("qanet", "cpu"), short_questions(count), 1, **MASKED_QA)


def short_questions(count: int) -> Inputs:
    """SQuAD's development questions, each with only the sentence that holds its answer."""
    found = []
    for one in read_squad(real_data("qa", "squad-dev-v1.1.json.xz")):
        spans = sentence_spans(one.passage, 0, len(one.passage))
        sentence = next((one.passage[a:b] for a, b in spans if a <= one.answers[0].start < b), "")
        if 0 < len(sentence) <= LONGEST_SENTENCE:
            found.append({"question": one.question, "passage": sentence})
        if len(found) == count:
            break
    return found


def beside_the_loop(what: str, model: Any, inputs: Inputs, repeats: int, **arguments: str) -> Row:
    settings = {**INTEGRATED_GRADIENTS, **arguments}

    def loop(some: Inputs) -> list[np.ndarray]:
        return [model.explain(**one, **settings).values[:, 0] for one in some]

    def batch(some: Inputs) -> tuple[float, list[np.ndarray]]:
        with TemporaryDirectory() as folder:
            seconds, done = timed(partial(heedmap.batch, model, some, folder, workers=1, findings=False, **settings))
            return seconds, list(done.results()["values"])

    loop(inputs[:WARM_UP]), batch(inputs[:WARM_UP])
    ours, theirs = zip(*((batch(inputs), timed(partial(loop, inputs))) for _ in range(repeats)), strict=True)
    pairs = zip(ours[0][1], theirs[0][1], strict=True)
    gaps = [np.abs(one - other).max() / max(np.abs(other).max(), 1e-9) for one, other in pairs]
    return Row(
        f"Batch of {len(inputs):,} {what}, integrated gradients",
        "our own one-by-one loop",
        [seconds for seconds, _ in ours],
        [seconds for seconds, _ in theirs],
        None,
        note=f"values differ by {np.median(gaps):.0e} of an input's largest (median), and by {max(gaps):.0e} at most",
    )
