"""Each task on a GPU beside the CPU: `python -m benchmarks.gpu`. It needs no network and no data.

The Hugging Face networks have the real models' sizes, and random weights.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

import heedmap
from benchmarks.harness import INTEGRATED_GRADIENTS, MASKED_QA, timed
from heedmap.models.core.device import resolve_device
from heedmap.models.data.files.source import ASSETS
from tests.cases.seq2seq import OUTPUT, SOURCE, sentencepiece, wordpiece

STEPS = 32
REPEATS = 3
PASSAGE = "The old bridge opened today. " * 16


def distilbert() -> Any:
    tokenizer = wordpiece()
    tokenizer.backend_tokenizer.post_processor = _framing(tokenizer)
    return heedmap.wrap(transformers.DistilBertForQuestionAnswering(transformers.DistilBertConfig()), tokenizer)


def t5_small() -> Any:
    network = transformers.T5ForConditionalGeneration(transformers.T5Config(decoder_start_token_id=0))
    return heedmap.wrap(network, sentencepiece())


def _framing(tokenizer: Any) -> Any:
    from tokenizers.processors import BertProcessing

    return BertProcessing(*[("[SEP]", tokenizer.eos_token_id)] * 2)


WORK: dict[str, tuple[Callable[[], Any], dict[str, Any]]] = {
    "DistilBERT's size, 120 tokens": (distilbert, {"question": "The bridge", "passage": PASSAGE, **MASKED_QA}),
    "t5-small's size": (t5_small, {"source": SOURCE * 3, "output": " ".join([OUTPUT] * 4), "max_tokens": 1}),
    "qanet": (partial(heedmap.load, "qanet"), {"question": "When did it open?", "passage": PASSAGE, **MASKED_QA}),
    "pronouncer": (partial(heedmap.load, "pronouncer"), {"source": "thoughtful"}),
    "gat-motifs": (partial(heedmap.load, "gat-motifs"), {"node": 0}),
    "icu-risk": (partial(heedmap.load, "icu-risk"), {"events": ASSETS / "examples/risk-synthetic-kidneys.csv"}),
}


def with_verdict(device: str) -> float:
    """Seconds for the defaults. With random weights the search need not end as soon as it does on a trained model."""
    torch.manual_seed(0)
    model = distilbert()
    model.network.to(device)
    explain = partial(model.explain, "The bridge", PASSAGE, method="auto", check="quick")
    explain()
    return statistics.median(timed(explain, time.perf_counter)[0] for _ in range(REPEATS))


def main() -> None:
    if (gpu := resolve_device("auto").type) == "cpu":
        raise SystemExit("This benchmark needs a GPU.")
    named = torch.cuda.get_device_name() if gpu == "cuda" else "Apple's GPU"
    print(f"{named} beside {torch.get_num_threads()} CPU threads, torch {torch.__version__}\n")
    print(f"An explanation with its verdict at DistilBERT's size takes {with_verdict(gpu):.3g} s. The aim is 0.1 s.\n")
    print(f"| Integrated gradients, {STEPS} steps | GPU | CPU | Ratio | Peak GPU memory | Values differ by |")
    print("|---|---|---|---|---|---|")
    for name, (build, inputs) in WORK.items():
        torch.manual_seed(0)
        model, seconds, values = build(), {}, {}
        if gpu == "cuda":
            torch.cuda.reset_peak_memory_stats()
        for device, repeats in ((gpu, REPEATS), ("cpu", 1)):
            model.network.to(device)
            explain = partial(model.explain, **inputs, **INTEGRATED_GRADIENTS, steps=STEPS)
            explain(steps=STEPS if device == gpu else 2)
            runs = [timed(explain, time.perf_counter) for _ in range(repeats)]
            seconds[device], values[device] = statistics.median(run[0] for run in runs), runs[0][1].values
        miss = np.abs(values[gpu] - values["cpu"]).max() / np.abs(values["cpu"]).max()
        peak = f"{torch.cuda.max_memory_allocated() / 2**20:,.0f} MB" if gpu == "cuda" else ""
        print(
            f"| {name} | {seconds[gpu]:.3g} s | {seconds['cpu']:.3g} s | {seconds['cpu'] / seconds[gpu]:.3g}× "
            f"| {peak} | {miss:.0e} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
