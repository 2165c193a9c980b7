"""t5-small's whole source-by-output matrix, beside Inseq at equal settings."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

import heedmap
from benchmarks.harness import Row, Scale, in_own_process, timed
from benchmarks.seq2seq_inputs import T5, t5_sources
from heedmap.attribution.catalogue import title_of
from heedmap.attribution.methods import attribute
from heedmap.attribution.methods.base import Options

STEPS = 16
TARGETS = {"gradient_x_input": 4, "integrated_gradients": 2}


def rows(scale: Scale) -> Iterator[Row]:
    model: Any = heedmap.load(T5, device="cpu")
    written = {source: model.predict(source=source) for source in t5_sources(scale.count(7, 2))}
    # Inseq tokenises the output's text again, which need not give the tokens that the model wrote.
    same = {
        source: one for source, one in written.items() if len(model.tokenizer.encode(one.output)) == len(one.tokens)
    }
    pairs = [(source, one.output) for source, one in same.items()]
    for method, target in TARGETS.items():
        some = pairs if method == "gradient_x_input" else pairs[:2]
        arguments = some, method, STEPS, torch.get_num_threads()
        peer, peer_peak = in_own_process("benchmarks.seq2seq_peers", "explain_each", T5, *arguments, peers=True)
        ours, peak = in_own_process("benchmarks.seq2seq_speed", "explain_each", *arguments)
        matrices = [(np.array(mine), np.array(theirs)) for (_, mine), (_, theirs) in zip(ours, peer, strict=True)]
        miss = max(np.abs(mine - theirs).max() / np.abs(theirs).max() for mine, theirs in matrices)
        yield Row(
            f"t5-small, full matrix: {title_of(method).lower()}",
            "Inseq",
            [seconds for seconds, _ in ours],
            [seconds for seconds, _ in peer],
            target,
            peak_megabytes=(peak, peer_peak),
            note=f"Both are given the output. Values differ by at most {miss:.1g} of the largest."
            + f" Both take {STEPS} steps from Inseq's baseline." * (method == "integrated_gradients"),
        )


def explain_each(pairs: list[list[str]], method: str, steps: int, threads: int) -> list[tuple[float, list]]:
    """From the two texts to the matrix. As for Inseq, the output is given, so it is not written."""
    torch.set_num_threads(threads)
    model: Any = heedmap.load(T5, device="cpu")
    unknown = model.network.get_input_embeddings().weight[model.tokenizer.unk_token_id]

    def matrix(source: str, output: str) -> list:
        with model.running():
            problem = model.problem(source=source, output=output, score="probability", prefix="fixed")
            baseline = unknown.expand_as(problem.inputs[0]).clone()
            baseline[:, -1] = problem.inputs[0][:, -1]  # Inseq keeps the end token
            problem = replace(problem, baselines=(baseline,))
            return attribute(problem, method, Options(steps=steps)).position_values.tolist()

    matrix("A cat.", "Eine")
    return [timed(partial(matrix, *pair)) for pair in pairs]
