"""An explanation with its verdict on DistilBERT, beside an earlier release's. HEEDMAP_RELEASED names its checkout."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import heedmap
from benchmarks.harness import Row, Scale, Unavailable, each_timed, in_own_process

MODEL = "distilbert/distilbert-base-cased-distilled-squad"
WORDS = range(80, 101)  # in a passage
WARM_UP = {"question": "Who built it?", "passage": "The town built it."}


def explain_each(inputs: list[dict[str, str]], settings: dict[str, Any]) -> list[tuple[float, Any]]:
    """Runs on either release, so it uses only what both have."""
    model = heedmap.load(MODEL, device="cpu")
    return each_timed(lambda **one: model.explain(**one, **settings).targets[0].checks.get("challenge"), inputs)


def rows(scale: Scale) -> Iterator[Row]:
    from benchmarks.qa_inputs import real_inputs  # the earlier release lacks what this imports

    released = Path(os.environ.get("HEEDMAP_RELEASED", ""))
    if "HEEDMAP_RELEASED" not in os.environ or not (released / "src" / "heedmap").is_dir():
        raise Unavailable("set HEEDMAP_RELEASED to a checkout of the earlier release")
    usual = [inputs for inputs in real_inputs(300) if len(inputs["passage"].split()) in WORDS]
    work = ("benchmarks.verdict_speed", "explain_each", [WARM_UP, *usual[: scale.count(10, 1)]])
    ours, peak = in_own_process(*work, {"method": "auto", "check": "quick", "score": "log_odds"})
    theirs, their_peak = in_own_process(*work, {"check": True}, checkout=released.resolve())
    yield Row(
        'DistilBERT QA: `method="auto", check="quick"`',
        "the earlier release's `check=True`",
        [seconds for seconds, _ in ours],
        [seconds for seconds, _ in theirs],
        3,
        peak_megabytes=(peak, their_peak),
        note=f"Ours was confirmed on {sum(check['verdict'] == 'pass' for _, check in ours)} of {len(ours)}.",
    )
