"""t5-small's whole source-by-output matrix, beside Inseq at equal settings."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

import heedmap
from benchmarks.harness import Row, Scale, each_timed, in_own_process
from benchmarks.seq2seq_inputs import T5, t5_sources
from heedmap.attribution.catalogue import title_of
from heedmap.attribution.methods import attribute
from heedmap.attribution.options import Options

STEPS = 16
TARGETS = {"gradient_x_input": 4, "integrated_gradients": 4}
LIKE_INSEQ = {"score": "probability", "prefix": "fixed", "units": "tokens"}
WARM_UP = {"source": "A cat.", "output": "Eine"}


def rows(scale: Scale) -> Iterator[Row]:
    model: Any = heedmap.load(T5, device="cpu")
    inputs = [WARM_UP, *islice(_translated(model), scale.count(10))]
    for method, target in TARGETS.items():
        arguments = inputs, method, STEPS
        peer, peer_peak = in_own_process("benchmarks.seq2seq_peers", "explain_each", T5, *arguments, peers=True)
        ours, peak = in_own_process("benchmarks.seq2seq_speed", "explain_each", *arguments)
        theirs = np.array(peer[0][1])
        miss = np.abs(_from_inseqs_baseline(model, inputs[1], method) - theirs).max() / np.abs(theirs).max()
        yield Row(
            f"t5-small, full matrix: {title_of(method).lower()}",
            "Inseq",
            [seconds for seconds, _ in ours],
            [seconds for seconds, _ in peer],
            target,
            peak_megabytes=(peak, peer_peak),
            note=f"Both are given the output. From one baseline, the first input's values differ by {miss:.1g}.",
        )


def explain_each(inputs: list[dict[str, str]], method: str, steps: int) -> list[tuple[float, list]]:
    """The call that a user makes."""
    explain = partial(
        heedmap.load(T5, device="cpu").explain, method=method, check=False, baseline="mask", steps=steps, **LIKE_INSEQ
    )
    return each_timed(lambda **one: explain(**one).values.tolist(), inputs)


def _translated(model: Any) -> Iterator[dict[str, str]]:
    for source in t5_sources(100):
        written = model.predict(source=source)
        # Inseq tokenises the output's text again, which need not give the tokens that the model wrote.
        if len(model.tokenizer.encode(written.output)) == len(written.tokens):
            yield {"source": source, "output": written.output}


def _from_inseqs_baseline(model: Any, inputs: dict[str, str], method: str) -> np.ndarray:
    """Not timed. Inseq replaces every token but the last with the unknown one, which is not among our baselines."""
    with model.running():
        problem = model.problem(**inputs, **LIKE_INSEQ)
        unknown = model.network.get_input_embeddings().weight[model.tokenizer.unk_token_id]
        baseline = unknown.expand_as(problem.inputs[0]).clone()
        baseline[:, -1] = problem.inputs[0][:, -1]
        return attribute(replace(problem, baselines=(baseline,)), method, Options(steps=STEPS)).position_values.numpy()
