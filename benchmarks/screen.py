"""How many prompts a served model scores for one answer, and how much of what leave-one-out finds is found with them.

SmolLM2-135M-Instruct screens for SmolLM2-360M-Instruct, which is behind a stand-in server that counts prompts.
"""

import argparse
import json
import os.path
from collections.abc import Callable, Iterator
from copy import deepcopy
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import heedmap
from benchmarks.chat_inputs import among_distractors
from heedmap.models.text.spans import sentence_spans
from tests.cases.server import StandIn

SERVED, SCREEN = "HuggingFaceTB/SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS, SENTENCES, LONGEST_ANSWER = 400, range(15, 21), 48


class Remembering(StandIn):
    """It keeps its replies in a file, so that a run can be resumed, and rereads no start that two prompts share."""

    def __init__(self, log: Path) -> None:
        network = AutoModelForCausalLM.from_pretrained(SERVED, dtype=torch.float32)
        super().__init__(network, AutoTokenizer.from_pretrained(SERVED), name=SERVED)
        self.log, self.read = log, ([], [], None)
        self.kept = dict(map(json.loads, log.read_text().splitlines())) if log.exists() else {}

    def written(self, ids: list[int], most: int) -> list[int]:
        return self._remembered(f"{most} after {ids}", lambda: StandIn.written(self, ids, most))

    def log_probabilities(self, ids: list[int]) -> list[float]:
        return self._remembered(str(ids), lambda: self._scored(ids))

    def _remembered(self, key: str, compute: Callable[[], Any]) -> Any:
        if key not in self.kept:
            self.kept[key] = compute()
            with self.log.open("a") as file:
                print(json.dumps([key, self.kept[key]]), file=file)
        return self.kept[key]

    @torch.no_grad()
    def _scored(self, ids: list[int]) -> list[float]:
        earlier, values, cache = self.read
        shared = max(len(os.path.commonprefix([earlier, ids[:-1]])) - 1, 0)
        if cache := deepcopy(cache) if shared else None:
            cache.crop(shared - len(earlier))
        output = self.network(torch.tensor([ids[shared:]]), cache=cache, use_cache=True)
        new = output.logits[0, :-1].log_softmax(-1)[range(len(ids) - shared - 1), ids[shared + 1 :]]
        values = [*values[:shared], *new.tolist()]
        if len(ids) - shared > len(earlier) // 2 or len(ids) > len(earlier):
            self.read = ids, values, output.cache
        return values


def inputs(tokenizer: Any, count: int) -> Iterator[dict[str, Any]]:
    cases = among_distractors(tokenizer, TOKENS, 40 * count)
    cases = [case for case in cases if sum(len(sentence_spans(text)) for text in case["passage"]) in SENTENCES]
    for case in cases[:count]:
        yield {"question": case["question"], "passage": case["passage"], "max_tokens": LONGEST_ANSWER}


def measured(server: StandIn, model: Any, asked: dict[str, Any], truth: np.ndarray) -> dict[str, float]:
    """`truth` is leave-one-out's values [unit, target]. Effects are summed over the sentences that have sources."""
    server.requests.clear()
    result = model.explain(**asked, support="none")
    assert np.allclose(result.values[result.measured], truth[result.measured], atol=1e-3)
    sourced = [sentence["relies"] for sentence in result.context["sentences"]]
    found, best = (-np.sort(-values[:, sourced].clip(min=0), axis=0) for values in (result.values, truth))
    shares = {name: found[:top].sum() / best[:top].sum() for name, top in (("top", 1), ("three", 3)) if any(sourced)}
    counts = {"prompts": len(server.scored), "units": len(result.units), "passed": result.verdict == "pass"}
    return counts | shares | {"found": found[:3].sum(), "best": best[:3].sum()}


def main(log: Path, count: int) -> None:
    torch.set_num_threads(1)
    with Remembering(log) as server:
        alone = heedmap.connect(server.url, tokenizer=server.tokenizer, timeout=3600)
        screened = heedmap.connect(server.url, tokenizer=server.tokenizer, screen=SCREEN, timeout=3600)
        records: dict[str, list[dict[str, float]]] = {"With the screen": [], "With no screen": []}
        for asked in inputs(server.tokenizer, count):
            truth = alone.explain(**asked, method="occlusion", check=False, support="none").values
            for own, model in zip(records.values(), (screened, alone), strict=True):
                own.append(measured(server, model, asked, truth))
    print("| | Scored prompts: mean (most) | Top source's effect: mean (worst) | Top three's | Pooled | Confirmed |")
    print("|---|---|---|---|---|---|")
    for name, own in records.items():
        prompts, top, three = ([one[key] for one in own if key in one] for key in ("prompts", "top", "three"))
        shares = " | ".join(f"{fmean(each):.1%} ({min(each):.0%})" for each in (top, three))
        pooled = sum(one["found"] for one in own) / sum(one["best"] for one in own)
        passed = f"{sum(one['passed'] for one in own)} of {len(own)}"
        print(f"| {name} | {fmean(prompts):.1f} ({max(prompts)}) | {shares} | {pooled:.1%} | {passed} |")
    print(f"Leave-one-out needs {fmean(one['units'] + 2 for one in own):.1f} prompts on average.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.screen", description=__doc__)
    parser.add_argument("log", type=Path, help="a JSON Lines file that keeps the served model's replies")
    parser.add_argument("--inputs", type=int, default=12)
    flags = parser.parse_args()
    main(flags.log, flags.inputs)
