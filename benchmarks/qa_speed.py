"""Question answering on DistilBERT: beside transformers-interpret, a bare pass, and our own shorter run."""

import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

import heedmap
from benchmarks.harness import MASKED_QA, Row, Scale, each_timed, in_own_process, timed
from benchmarks.qa_inputs import real_inputs
from heedmap.models.evaluation.metrics import f1

MODEL = "distilbert/distilbert-base-cased-distilled-squad"
FIRST_METHOD = "gradient_attention"
SETTINGS = {"check": False, **MASKED_QA}
TOKENS = range(112, 129)
REPEATS = 3
WARM_UP = {"question": "Who built it?", "passage": "The town built the bridge."}

Inputs = dict[str, str]


def rows(scale: Scale) -> Iterator[Row]:
    model: Any = heedmap.load(MODEL, device="cpu")
    usual = [
        one for one in real_inputs(600) if len(model.tokenizer(*one.values(), verbose=False)["input_ids"]) in TOKENS
    ]
    yield _beside_a_bare_pass(model, usual[: scale.count(10)])
    yield from _ten_times_longer(model, usual[: scale.count(10, 1)], usual[10:])
    yield from _beside_the_peer(usual[: scale.count(10, 1)])


def explain_each(inputs: list[Inputs], settings: dict[str, Any]) -> list[tuple[float, dict[str, Any]]]:
    """Run in a process of its own, so that the peak memory is this work's."""
    model = heedmap.load(MODEL, device="cpu")

    def explain(**one: str) -> dict[str, Any]:
        """Only facts are kept, since results held from earlier runs would count in the peak."""
        result = model.explain(**one, **settings)
        return {
            "answer": result.prediction["answer"],
            "steps": result.settings.get("steps"),
            "converged": result.targets[0].converged,
            "verdict": result.targets[0].checks.get("challenge", {}).get("verdict"),
        }

    return each_timed(explain, inputs)


def _ours(inputs: list[Inputs], **settings: Any) -> tuple[list[float], list[dict[str, Any]], float]:
    """Each input's seconds and facts, and the peak memory."""
    runs, peak = in_own_process("benchmarks.qa_speed", "explain_each", [WARM_UP, *inputs], SETTINGS | settings)
    return [seconds for seconds, _ in runs], [facts for _, facts in runs], peak


def _beside_the_peer(inputs: list[Inputs]) -> Iterator[Row]:
    peer, peer_peak = in_own_process("benchmarks.qa_peers", "explain_each", MODEL, [WARM_UP, *inputs], peers=True)
    theirs, beside = [seconds for seconds, _ in peer], "transformers-interpret"

    ours, facts, peak = _ours(inputs, method="auto", check="quick", baseline="delete", score="log_odds")
    note = (
        "Different methods: the peer has only integrated gradients, and tests nothing. "
        f"Ours was confirmed on {sum(one['verdict'] == 'pass' for one in facts)} of {len(facts)}."
    )
    work = "DistilBERT QA, 120 tokens: an explanation and its verdict"
    yield Row(work, beside, ours, theirs, 10, peak_megabytes=(peak, peer_peak), note=note)

    ours, facts, peak = _ours(inputs, method="integrated_gradients")
    same = sum(f1(one["answer"], [answer]) > 0.5 for one, (_, answer) in zip(facts, peer, strict=True))
    note = (
        f"Same answer on {same}. Ours added up within 2% on {sum(one['converged'] for one in facts)}, in a median of "
        f"{statistics.median(one['steps'] for one in facts):g} steps. The peer takes 50 each for the start and the end."
    )
    work = "DistilBERT QA, 120 tokens: integrated gradients"
    yield Row(work, beside, ours, theirs, 10, peak_megabytes=(peak, peer_peak), note=note)


def _beside_a_bare_pass(model: Any, inputs: list[Inputs]) -> Row:
    def bare(one: Inputs) -> torch.Tensor:
        encoded = model.tokenizer(*one.values(), return_tensors="pt")
        vectors = model.network.get_input_embeddings()(encoded.pop("input_ids")).requires_grad_()
        output = model.network(inputs_embeds=vectors, **encoded)
        (gradient,) = torch.autograd.grad(output.start_logits.max() + output.end_logits.max(), vectors)
        return (gradient * vectors.detach()).sum()

    ours, theirs, misses = [], [], []
    for one in inputs:
        explain = partial(model.explain, **one, **SETTINGS, method=FIRST_METHOD)
        pairs = [(timed(explain)[0], timed(partial(bare, one))[0]) for _ in range(REPEATS)]
        ours.append(min(first for first, _ in pairs))
        theirs.append(min(second for _, second in pairs))
        problem = model.problem(**one, **MASKED_QA)
        (gradient,) = torch.autograd.grad(problem.trace.output[0, 0], problem.trace.inputs)
        misses.append(abs((gradient * problem.inputs[0]).sum() - bare(one)).item())
    note = f"Gradient × input totals differ by {statistics.median(misses):.1g} (median)."
    work, beside = "DistilBERT QA: one-pass attribution", "a bare forward and input-gradient pass"
    return Row(work, beside, ours, theirs, 1.3, at_most=True, note=note)


def _ten_times_longer(model: Any, inputs: list[Inputs], others: list[Inputs]) -> Iterator[Row]:
    filler = " ".join(one["passage"] for one in others)
    ends = [end for _, end in model.tokenizer(filler, return_offsets_mapping=True, verbose=False)["offset_mapping"]]
    longer = [
        one | {"passage": f"{one['passage']} {filler[: ends[9 * len(model.tokenizer.tokenize(one['passage']))]]}"}
        for one in inputs
    ]
    (short, _, short_peak), (long, _, long_peak) = (_ours(some, method=FIRST_METHOD) for some in (inputs, longer))
    work, beside = "DistilBERT QA: a passage 10× longer", "our own shorter run"
    yield Row(work, beside, long, short, 12, at_most=True, peak_megabytes=(long_peak, short_peak))
