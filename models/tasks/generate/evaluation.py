"""Any model's outputs against given pairs."""

from collections.abc import Sequence
from typing import Any

from heedmap.attribution import progress
from heedmap.models.data.pairs import Pair, fingerprint, split_by_source
from heedmap.models.tasks.generate.scoring import score_model, score_outputs
from heedmap.models.tasks.generate.symbol_task import SymbolTask
from heedmap.models.tasks.generate.task import Seq2SeqTask
from heedmap.models.text.spans import word_spans


def evaluation(task: Seq2SeqTask, pairs: Sequence[Pair], limit: int | None = None) -> dict[str, Any]:
    """`limit` counts sources. Errors are counted in symbols for our own models, and in words for others."""
    part = "all pairs"
    if isinstance(task, SymbolTask):
        split = split_by_source(pairs)
        if fingerprint(split.training) == task.model.about.get("trained_on"):
            part, pairs = ("held-out test pairs", split.test) if split.test else ("training pairs", pairs)
    sources = list(dict.fromkeys(pair.source for pair in pairs))
    chosen = set(sources[:: max(len(sources) // limit, 1)][:limit] if limit else sources)  # spread through the file
    pairs = [pair for pair in pairs if pair.source in chosen]

    def write(sources: list[str]) -> list[list[str]]:
        outputs: list[list[str]] = []
        for source in sources:
            progress.report("Scoring", len(outputs), len(sources))
            outputs.append(_words(task.predict(source=source).output))
        return outputs

    with task.running():
        scores = score_model(task.model, pairs) if isinstance(task, SymbolTask) else score_outputs(pairs, write, _words)
    return {"scored_on": part, **scores}


def _words(text: str) -> list[str]:
    return [text[start:end] for start, end in word_spans(text)]
