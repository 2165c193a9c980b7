"""Is an invented sentence shown as supported?

`python -m benchmarks.support` checks each sentence of RAGTruth's answers, and sets the result against the spans that
people marked as unsupported. The questions are split in two by `source_id`. Heedmap's constants were chosen on the
tuning half, so the held-out half is the one to report.
"""

import argparse
import json
import lzma
import random
import re
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

import heedmap
from benchmarks.harness import real_data
from heedmap.models.tasks.chat.support import Claim, support_model, supports
from heedmap.models.text.spans import sentence_spans

HALVES = ("tuning", "held-out")
MOST_MARKED, LEAST_OTHERS, LEAST_AUROC = 0.15, 0.6, 0.8
CPU = torch.device("cpu")


def answers(half: str) -> Iterator[dict[str, Any]]:
    with lzma.open(real_data("chat", "ragtruth-qa.jsonl.xz")) as lines:
        rows = sorted(map(json.loads, lines), key=lambda row: row["source_id"])
    for row in rows[HALVES.index(half) :: 2]:
        passages = [text.strip() for text in re.split(r"passage \d:", row["source"]["passages"]) if text.strip()]
        for response in row["responses"]:
            yield {"question": row["source"]["question"], "passages": passages, **response}


def checked(answer: dict[str, Any], model: str, spans: list[tuple[int, int]]) -> list[dict[str, Any]]:
    """With no citations, which needs no chat model."""
    claims = [Claim(answer["response"][start:end]) for start, end in spans]
    found = supports(claims, answer["passages"], question=answer["question"], model=model, device=CPU)
    return [{"start": start, "end": end, **vars(one)} for (start, end), one in zip(spans, found, strict=True)]


def marked(answer: dict[str, Any], sentence: dict[str, Any]) -> dict[str, Any]:
    start, end = sentence["start"], sentence["end"]
    kinds = " ".join(label["label_type"] for label in answer["labels"] if label["start"] < end and start < label["end"])
    words = re.findall(r"\w+", answer["response"][start:end].lower())
    known = set(re.findall(r"\w+", " ".join(answer["passages"]).lower()))
    overlap = sum(word in known for word in words) / max(len(words), 1)
    return {**sentence, "kind": "conflict" if "Conflict" in kinds else "baseless" if kinds else "", "overlap": overlap}


def show(runs: dict[str, list[dict[str, Any]]]) -> None:
    first = next(iter(runs.values()))
    kinds = np.array([sentence["kind"] for sentence in first])
    is_marked = kinds != ""
    print(f"{len(first):,} sentences, of which people marked {is_marked.sum()}.\n")
    print("| Score | AUROC | Marked sentences shown as supported | Others shown as supported |\n|---|---|---|---|")
    print(f"| Target | At least {LEAST_AUROC:.2f} | At most {MOST_MARKED:.0%} | At least {LEAST_OTHERS:.0%} |")
    # A sentence that was not checked is not shown as supported, and ranks last.
    rows = {
        name: ([one["support"] or 0.0 for one in run], np.array([bool(one["supported"]) for one in run]))
        for name, run in runs.items()
    }
    overlap = np.array([sentence["overlap"] for sentence in first])
    cut = np.quantile(overlap[is_marked], 1 - MOST_MARKED, method="higher")
    rows["Word overlap, at the best cut for these sentences"] = overlap, overlap > cut
    for name, (scores, shown) in rows.items():
        area = roc_auc_score(~is_marked, scores)
        print(f"| {name} | {area:.3f} | {shown[is_marked].mean():.1%} | {shown[~is_marked].mean():.1%} |")
    print(f"\nNot checked: {sum(sentence['supported'] is None for sentence in first)}. Shown as contradicted:")
    contradicted = np.array([sentence["contradicted"] for sentence in first])
    for kind in ("conflict", "baseless", ""):
        print(f"- {contradicted[kinds == kind].sum()} of {(kinds == kind).sum():,} {kind or 'unmarked'}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.support", description=__doc__)
    parser.add_argument("--half", choices=HALVES, default="held-out")
    parser.add_argument("--answers", type=int, help="a random sample of so many")
    parser.add_argument("--support", help="the entailment model")
    parser.add_argument("--chat", metavar="MODEL", help="also check with the citations that this chat model gives")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if (model := support_model(arguments.support)) is None:
        parser.error("the check is turned off: name a model with --support")
    chosen = list(answers(arguments.half))
    chosen = random.Random(0).sample(chosen, min(arguments.answers or len(chosen), len(chosen)))
    chat = arguments.chat and heedmap.load(arguments.chat, device="cpu")
    runs: dict[str, list[dict[str, Any]]] = {"Support": []}
    started = time.process_time()
    for answer in chosen:
        spans = sentence_spans(answer["response"])
        if chat:
            inputs = {"question": answer["question"], "passage": answer["passages"], "output": answer["response"]}
            result = chat.explain(**inputs, method="key_masking", check=False, support=model)
            answer["response"], sentences = result.prediction["output"], result.context["sentences"]
            spans = [(sentence["start"], sentence["end"]) for sentence in sentences]
            runs.setdefault("Support, with citations", []).extend(marked(answer, one) for one in sentences)
        runs["Support"] += [marked(answer, one) for one in checked(answer, model, spans)]
    seconds = (time.process_time() - started) / len(runs["Support"])
    print(f"{model} on {len(chosen)} answers of the {arguments.half} half: {seconds:.2f} s of processor a sentence.")
    show(runs)


if __name__ == "__main__":
    main()
