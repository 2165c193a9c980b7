"""Question answering on DistilBERT: beside transformers-interpret, a bare pass, and our own shorter run."""

import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

import heedmap
from benchmarks.harness import Row, Scale, in_own_process, timed
from benchmarks.qa_inputs import real_inputs
from heedmap.models.tasks.qa.metrics import f1

MODEL = "distilbert/distilbert-base-cased-distilled-squad"
FIRST_METHOD = "gradient_attention"
TOKENS = range(112, 129)
REPEATS = 3

Inputs = dict[str, str]


def rows(scale: Scale) -> Iterator[Row]:
    model: Any = heedmap.load(MODEL, device="cpu")
    usual = [
        one for one in real_inputs(600) if len(model.tokenizer(*one.values(), verbose=False)["input_ids"]) in TOKENS
    ]
    yield _beside_a_bare_pass(model, usual[: scale.count(10)])
    yield from _ten_times_longer(model, usual[: scale.count(3, 1)], usual[10:])
    yield from _beside_the_peer(usual[: scale.count(20, 1)], scale.count(2, 1))


def explain_each(inputs: list[Inputs], method: str, threads: int, repeats: int) -> list[dict[str, Any]]:
    """Run in a process of its own, so that the peak memory is this work's."""
    torch.set_num_threads(threads)
    model = heedmap.load(MODEL, device="cpu")
    model.explain(question="Who?", passage="She did.", method=method)  # the first call also takes the weights' hash

    def explain(one: Inputs) -> dict[str, Any]:
        """Only facts are kept, since results held from earlier runs would count in the peak."""
        result = model.explain(**one, method=method)
        facts = {"answer": result.prediction["answer"], "steps": result.settings.get("steps")}
        return facts | {"converged": result.targets[0].converged}

    found = []
    for one in inputs:
        runs = [timed(partial(explain, one)) for _ in range(repeats)]
        found.append(runs[0][1] | {"seconds": statistics.median(seconds for seconds, _ in runs)})
    return found


def _ours(inputs: list[Inputs], method: str, repeats: int = 1) -> tuple[list[dict[str, Any]], float]:
    return in_own_process("benchmarks.qa_speed", "explain_each", inputs, method, torch.get_num_threads(), repeats)


def _seconds(found: list[dict[str, Any]]) -> list[float]:
    return [one["seconds"] for one in found]


def _beside_the_peer(inputs: list[Inputs], paired: int) -> Iterator[Row]:
    """The peer is too slow to be given all the inputs, so ratios come from the first few."""
    arguments = MODEL, inputs[:paired], torch.get_num_threads()
    peer, peer_peak = in_own_process("benchmarks.qa_peers", "explain_each", *arguments, peers=True)
    theirs, beside = [seconds for seconds, _ in peer], "transformers-interpret"
    first, peak = _ours(inputs[:paired], FIRST_METHOD, REPEATS)
    same = sum(f1(one["answer"], [answer]) > 0.5 for one, (_, answer) in zip(first, peer, strict=True))
    note = f"Same answer on {same} of {paired}. The peer has one method, integrated gradients."
    work = "DistilBERT QA, 120 tokens: answer, attention and first attribution"
    yield Row(work, beside, _seconds(first), theirs, 100, peak_megabytes=(peak, peer_peak), note=note)

    full, peak = _ours(inputs, "integrated_gradients")
    steps, converged = [one["steps"] for one in full], sum(one["converged"] for one in full)
    note = (
        f"Within 2% on {converged} of {len(full)}, in {statistics.median(steps):g} steps (median; most {max(steps)}). "
        "Ours is the mean time over all of these. The peer's values are rescaled and from another baseline."
    )
    work, mean = "DistilBERT QA, 120 tokens: integrated gradients", statistics.mean(_seconds(full))
    yield Row(work, beside, [mean] * paired, theirs, 5, peak_megabytes=(peak, peer_peak), note=note)
    yield Row(f"{work}, memory", beside, [peak], [peer_peak], 3, unit="MB")


def _beside_a_bare_pass(model: Any, inputs: list[Inputs]) -> Row:
    def bare(one: Inputs) -> torch.Tensor:
        encoded = model.tokenizer(*one.values(), return_tensors="pt")
        vectors = model.network.get_input_embeddings()(encoded.pop("input_ids")).requires_grad_()
        output = model.network(inputs_embeds=vectors, **encoded)
        (gradient,) = torch.autograd.grad(output.start_logits.max() + output.end_logits.max(), vectors)
        return (gradient * vectors.detach()).sum()

    ours, theirs, misses = [], [], []
    for one in inputs:
        explain = partial(model.explain, **one, method=FIRST_METHOD)
        pairs = [(timed(explain)[0], timed(partial(bare, one))[0]) for _ in range(REPEATS)]
        ours.append(min(first for first, _ in pairs))
        theirs.append(min(second for _, second in pairs))
        problem = model.problem(**one)
        (gradient,) = torch.autograd.grad(problem.trace.scores[0], problem.trace.inputs)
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
    (short, short_peak), (long, long_peak) = (_ours(some, FIRST_METHOD, REPEATS) for some in (inputs, longer))
    work, beside = "DistilBERT QA: a passage 10× longer", "our own shorter run"
    yield Row(work, beside, _seconds(long), _seconds(short), 12, at_most=True)
    yield Row(f"{work}, memory", beside, [long_peak], [short_peak], 1.3, at_most=True, unit="MB")
