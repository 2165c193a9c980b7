"""Patching GPT-2's 144 heads, beside TransformerLens's own head patching."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import heedmap
from benchmarks.harness import LENS_PYTHON, Row, Scale, each_timed, in_own_process
from benchmarks.patching_inputs import GPT2, prompts

TARGETS = {True: 3, False: 10}


def rows(scale: Scale) -> Iterator[Row]:
    *timed_prompts, warm_up = prompts()[: scale.count(10) + 1]
    groups = [[warm_up], *([prompt] for prompt in timed_prompts), timed_prompts]
    arguments = "benchmarks.patching_peers", "patch_each", GPT2, groups
    (*singly, (batched, _)), peer_peak = in_own_process(*arguments, peers=LENS_PYTHON)
    for exact, target in TARGETS.items():
        ours, peak = in_own_process("benchmarks.patching_speed", "patch_each", [warm_up, *timed_prompts], exact)
        seconds = [taken for taken, _ in ours]
        work = "GPT-2, every head patched" if exact else "GPT-2, every head estimated and the top ten patched"
        miss = np.abs(np.array([scores for _, scores in ours]) - [scores for _, scores in singly]).max()
        note = f"Patched scores differ by at most {miss:.1g}." if exact else "Different methods: it patches every head."
        theirs = [taken for taken, _ in singly]
        yield Row(work, "TransformerLens", seconds, theirs, target, peak_megabytes=(peak, peer_peak), note=note)
        yield Row(
            f"The same, the mean of {len(seconds)} prompts",
            "TransformerLens, given one batch",
            [sum(seconds)],
            [batched],
            None,
        )


def study_of(model: Any, prompt: dict[str, str]) -> heedmap.Study:
    return model.study(source=prompt["source"], output=prompt["answer"], token=0, contrast=prompt["contrast"])


def patch_each(inputs: list[dict[str, str]], exact: bool) -> list[tuple[float, list]]:
    """The call that a user makes."""
    study = partial(study_of, heedmap.load(GPT2, device="cpu"))

    def scores(**prompt: str) -> list:
        target = study(prompt).patch(prompt["corrupted"], exact=exact).targets[0]
        return (target.score - target.values).tolist()

    return each_timed(scores, inputs)
