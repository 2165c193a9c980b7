"""The size of an attention report for one full window of DistilBERT, beside BertViz's."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import heedmap
from benchmarks.harness import Row, Scale, in_own_process
from benchmarks.qa_inputs import real_inputs
from benchmarks.qa_speed import FIRST_METHOD, MODEL, SETTINGS

TOKENS = 384
MOST_MEGABYTES = 10


def rows(scale: Scale) -> Iterator[Row]:
    model: Any = heedmap.load(MODEL, device="cpu")
    inputs = real_inputs(10)
    question, passage = inputs[0]["question"], " ".join(one["passage"] for one in inputs)
    kept = model.tokenizer(question, passage, truncation=True, max_length=TOKENS, return_offsets_mapping=True)
    passage = passage[: kept["offset_mapping"][-2][1]]
    result = model.explain(question=question, passage=passage, method=FIRST_METHOD, **SETTINGS)
    with TemporaryDirectory() as folder:
        ours = heedmap.export(result, Path(folder, "why.html")).stat().st_size / 1e6
    theirs, _ = in_own_process("benchmarks.qa_peers", "bertviz_megabytes", MODEL, question, passage, peers=True)
    work = f"Attention report for {len(result.attention[0].key.labels)} tokens"
    note = (
        f"The target is under {MOST_MEGABYTES} MB. Ours holds every head coarsely and one in full; theirs all in full."
    )
    yield Row(work, "BertViz", [ours], [theirs], round(theirs / MOST_MEGABYTES), unit="MB", note=note)
