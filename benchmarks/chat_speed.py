"""Citing a chat model's answer, beside a bare forward pass, ContextCite and Captum.

The whole of it takes hours on one thread. `python -m benchmarks.chat_speed --help` runs a part, and can be resumed.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
import torch

import heedmap
from benchmarks.chat_inputs import among_distractors
from benchmarks.harness import HEADER, Row, Scale, in_own_process, show, timed
from heedmap.models.evaluation.metrics import holds_answer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LONGEST_ANSWER = 48  # tokens
INPUTS = {500: 30, 2000: 10}  # by the prompt's tokens
PEERS = ("ContextCite", "Captum")
FIRST, CONFIRMED = "First citations", "Confirmed citations"

Record = dict[str, Any]  # one input's `seconds`, `falls` and `finds_marked`, each by tool


def rows(scale: Scale) -> Iterator[Row]:
    for tokens, count in list(INPUTS.items())[: scale.count(2, 1)]:
        inputs = among_distractors(_model().tokenizer, tokens, scale.count(count, 1))
        yield from _rows(tokens, [_measured(case, PEERS) for case in inputs])
    yield memory_row()


def memory_row(tokens: int = 4000) -> Row:
    (case,) = among_distractors(_model().tokenizer, tokens, 1)
    ours, own = (in_own_process(__spec__.name, name, case)[1] for name in ("explained", "generated"))
    return Row(f"Peak memory at {tokens:,} tokens", "`generate`", [ours], [own], 1.5, at_most=True, unit="MB")


def explained(case: Record) -> None:
    asked = {"question": case["question"], "passage": case["passage"]}
    _model().explain(**asked, max_tokens=LONGEST_ANSWER, method="auto", check=False, support="none")


def generated(case: Record) -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    content = "Context: {}\n\nQuestion: {}".format("\n\n".join(case["passage"]), case["question"])
    prompt = AutoTokenizer.from_pretrained(MODEL).apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True, return_tensors="pt"
    )
    network = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    network.generate(**prompt, max_new_tokens=LONGEST_ANSWER, do_sample=False)


@cache
def _model() -> Any:
    torch.set_num_threads(1)
    model = heedmap.load(MODEL, device="cpu")
    model.explain(question="Who?", passage="Ada did.", max_tokens=2, support="none")  # warms up
    return model


def _measured(case: Record, peers: Sequence[str]) -> Record:
    """The answer is written first, untimed, and every tool then starts from the text alone."""
    model, asked = _model(), {"question": case["question"], "passage": case["passage"]}
    answer = model.predict(**asked, max_tokens=LONGEST_ANSWER).output
    study = model.study(**asked, output=answer, span=[0, len(answer)], support="none")
    first, estimated = timed(partial(study.explain, "key_masking", check=False))
    # This goes on from the estimates, as the page does.
    confirming, result = timed(partial(study.explain, "auto", check="quick"))
    ids = model.tokenizer(result.context["prompt"] + answer, add_special_tokens=False, return_tensors="pt").input_ids
    with torch.no_grad():
        forward, _ = timed(partial(model.network, ids, use_cache=False, logits_to_keep=LONGEST_ANSWER))
    seconds = {"pass": forward, FIRST: first, CONFIRMED: first + confirming}
    values = {FIRST: estimated.values[:, 0], CONFIRMED: result.values[:, 0]}
    given = {"question": case["question"], "sentences": _sentences(result), "answer": answer}
    for peer in peers:
        found, _ = in_own_process(
            "benchmarks.chat_peers", "attributed", peer, MODEL, given | {"max_tokens": LONGEST_ANSWER}, peers=True
        )
        seconds[peer], values[peer] = found
    tops = {tool: np.argsort(-np.array(own), kind="stable")[:3].tolist() for tool, own in values.items()}

    def fall(units: Sequence[int]) -> float:
        keep = torch.tensor([[unit not in units for unit in range(len(result.units))]])
        with model.running():
            return float(study.problem.scores[0] - study.problem.scores_keeping(keep)[0, 0])

    def is_marked(unit: Any) -> bool:
        return any(unit.details["document"] == at and unit.start <= start < unit.end for at, start in case["marked"])

    return {
        "tokens": ids.shape[1],
        "is_right": holds_answer(answer, case["truths"]),
        "seconds": seconds,
        "falls": {tool: [fall(top[:1]), fall(top)] for tool, top in tops.items()},
        "finds_marked": {tool: is_marked(result.units[top[0]]) for tool, top in tops.items()},
    }


def _sentences(result: Any) -> list[str]:
    """Each with the white space before it, so that together they are the context."""
    documents = result.inputs["passage"]
    starts = np.cumsum([0, *(len(document) + 2 for document in documents)])
    ends = [int(starts[unit.details["document"]]) + unit.end for unit in result.units]
    return ["\n\n".join(documents)[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _rows(tokens: int, records: Sequence[Record]) -> Iterator[Row]:
    def row(ours: str, theirs: str, beside: str, target: float | None, *, at_most: bool = False) -> Iterator[Row]:
        if shared := [record for record in records if theirs in record["seconds"]]:
            times = [[record["seconds"][tool] for record in shared] for tool in (ours, theirs)]
            note = _quality(shared, [ours] if at_most else [ours, theirs])
            yield Row(f"{ours}, {tokens:,} tokens", beside, *times, target, at_most=at_most, note=note)

    for ours, passes, sooner in ((FIRST, 3.5, 30), (CONFIRMED, 8, None)):
        yield from row(ours, "pass", "One forward pass", passes, at_most=True)
        yield from row(ours, "ContextCite", "ContextCite", sooner)
        yield from row(ours, "Captum", "Captum", None)


def _quality(records: Sequence[Record], tools: Sequence[str]) -> str:
    right = [record for record in records if record["is_right"]]
    one, three = (
        " / ".join(f"{fmean(record['falls'][tool][at] for record in records):.2f}" for tool in tools) for at in (0, 1)
    )
    found = " / ".join(str(sum(record["finds_marked"][tool] for record in right)) for tool in tools)
    return (
        f"Mean fall without the top one {one} nats, and the top three {three}. The top source holds the marked answer "
        f"in {found} of {len(right)} right answers. Median length {median(r['tokens'] for r in records):,.0f} tokens"
    )


def _resumed(log: Path, tokens: int, count: int, with_peers: dict[str, int]) -> list[Record]:
    kept = json.loads(log.read_text()) if log.exists() else {}
    for at, case in enumerate(among_distractors(_model().tokenizer, tokens, count)):
        key, peers = f"{tokens}/{at}", [peer for peer in PEERS if at < with_peers[peer]]
        if key not in kept or not set(peers) <= set(kept[key]["seconds"]):
            kept[key] = _measured(case, peers)
            log.write_text(json.dumps(kept))
    return [kept[f"{tokens}/{at}"] for at in range(count)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.chat_speed", description=__doc__)
    parser.add_argument("log", type=Path, help="a JSON file that keeps each input's measurements")
    parser.add_argument("--tokens", type=int, default=500)
    parser.add_argument("--inputs", type=int, default=30)
    parser.add_argument("--context-cite", type=int, default=30, help="how many of the inputs it gets")
    parser.add_argument("--captum", type=int, default=30, help="how many of the inputs it gets")
    flags = parser.parse_args()
    shares = {"ContextCite": flags.context_cite, "Captum": flags.captum}
    print(HEADER)
    show(_rows(flags.tokens, _resumed(flags.log, flags.tokens, flags.inputs, shares)))
