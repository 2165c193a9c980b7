"""How much of Heedmap's speed on this processor is its choice of kernels: the same work, with that turned off."""

import os
from collections.abc import Iterator
from typing import Any

import heedmap
from benchmarks.faithfulness_models import passages, prompts
from benchmarks.harness import INTEGRATED_GRADIENTS, MASKED_QA, Row, Scale, each_timed, in_own_process
from benchmarks.qa_speed import MODEL as QA
from heedmap.attribution.kernels import speeds

AUTO = {"method": "auto", "check": "quick"}


def rows(scale: Scale) -> Iterator[Row]:
    count = 1 + scale.count(5, 1)
    note = "A linear layer runs {:.2f}× as fast through oneDNN here, and {:.2f}× in bfloat16.".format(*speeds())
    for work, model, inputs, settings in (
        ("DistilBERT QA: an explanation and its verdict", QA, passages(count), AUTO),
        ("DistilBERT QA: integrated gradients", QA, passages(count), {**INTEGRATED_GRADIENTS, **MASKED_QA}),
        ("distilgpt2, ten tokens: explanations and their verdicts", "distilbert/distilgpt2", prompts(count, 20), AUTO),
    ):
        ours, stock = (
            in_own_process(__name__, "seconds_each", model, inputs, settings, kernels)[0]
            for kernels in ("fastest", "stock")
        )
        yield Row(work, "the same on the stock kernels", ours, stock, None, note=note)


def seconds_each(name: str, inputs: list[dict[str, str]], settings: dict[str, Any], kernels: str) -> list[float]:
    os.environ["HEEDMAP_KERNELS"] = kernels
    model = heedmap.load(name, device="cpu")
    return [seconds for seconds, _ in each_timed(lambda **one: model.explain(**one, **settings).verdict, inputs)]
