"""Trying one rewrite on every row of a batch that it applies to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import regex

from heedmap.attribution.errors import InputError, require_choice
from heedmap.models.batch.findings import tolerance_of
from heedmap.models.batch.folder import Batch, Row
from heedmap.models.batch.scoring import Scoring, scoring_for
from heedmap.models.batch.trials import StoredInput, model_for, refusals, require_same_model
from heedmap.models.batch.workers import AnyModel
from heedmap.models.core.model import Model
from heedmap.models.text.spans import character_spans, retyped, word_spans

STAGE = "Trying the edit"
AT_START, AT_END = "^", ""  # as `old`, these add a phrase
_LONGEST = 10_000  # characters
_TYPES: Mapping[str, Any] = {
    "position": int,
    "id": "str",
    "changed": bool,
    "text": "str",
    "edited": "str",
    "before": "str",
    "after": "str",
    "confidence_before": float,
    "confidence_after": float,
    "label": "str",
    "correct_before": "boolean",
    "correct_after": "boolean",
    "error": "str",
}


def try_edit(batch: Batch, old: str, new: str, within: str | None, model: AnyModel | None) -> pd.DataFrame:
    """As `Batch.try_edit`."""
    if not all(isinstance(text, str) and len(text) <= _LONGEST for text in (old, new)):
        raise InputError(f"old and new must be texts of up to {_LONGEST:,} characters.")
    old, new = old.strip(), new.strip()
    if old in (AT_START, AT_END) and not new:
        raise InputError("The edit changes nothing. Give words to replace, or a phrase to add.")
    scoring, result = scoring_for(batch.manifest["task"]), batch.any_explanation()
    if not (names := result and scoring.editable(result)):
        raise InputError("An edit retypes the texts of explained inputs, and this batch has none that can be retyped.")
    if within is not None:
        require_choice("within", within, names)
    edit = _Edit(old, new, within, scoring, tolerance_of(batch, scoring))
    with model_for(batch, model) as runner:
        chunks = runner.in_chunks(edit.rows, batch.explained_rows(), STAGE, batch.count())
        tried = [row for chunk in chunks for row in chunk]
    require_same_model([row["error"] for row in tried], len(tried))
    if tried and all(row["error"] for row in tried):
        raise InputError(f"No edited input could be run. The first, {tried[0]['id']!r}: {tried[0]['error']}")
    frame = pd.DataFrame(tried, columns=list(_TYPES)).astype(_TYPES)
    return frame.sort_values("changed", ascending=False, kind="stable", ignore_index=True)


def rewritten(text: str, old: str, new: str, *, is_symbols: bool = False) -> str:
    """`old` is whole words in any letter case, with any spaces between them. A capital that it had is kept."""
    if old in (AT_START, AT_END):
        gap = " " * (not is_symbols and (old == AT_START or not regex.match(r"[.,;:!?]", new)))
        return f"{new}{gap}{text.lstrip()}" if old == AT_START else f"{text.rstrip()}{gap}{new}"
    spans = character_spans(text, 0, len(text)) if is_symbols else word_spans(text)
    starts, ends = {start for start, _ in spans}, {end for _, end in spans}
    words = r"\s+".join(map(regex.escape, old.replace("’", "'").split()))
    matches = regex.finditer(words, text.replace("’", "'"), regex.IGNORECASE)
    found = [match.span() for match in matches if match.start() in starts and match.end() in ends]
    if not new:
        return retyped(text, found)
    for start, end in reversed(found):
        has_capital = text[start].isupper() and not old[0].isupper()
        text = text[:start] + (new[0].upper() + new[1:] if has_capital else new) + text[end:]
    return text


@dataclass(frozen=True)
class _Edit:
    old: str
    new: str
    within: str | None
    scoring: Scoring
    tolerance: float | None

    def rows(self, model: Model[Any, Any], rows: Sequence[Row]) -> list[Row]:
        model = model.tasks[self.scoring.task]
        with model.running():
            return [tried for row in rows for tried in self._tried(model, row)]

    def _tried(self, model: Model[Any, Any], row: Row) -> Iterator[Row]:
        """Nothing, for a row that the edit leaves as it is."""
        is_right = row["correct"]
        if self.tolerance is not None and row["absolute_error"] is not None:
            is_right = row["absolute_error"] <= self.tolerance
        tried = {name: row[name] for name in ("position", "id", "label")} | {"changed": False}
        tried |= {"before": row["prediction"], "confidence_before": row["confidence"], "correct_before": is_right}
        with refusals() as refused:
            stored = StoredInput(model, row, self.scoring, self.tolerance)
            texts = stored.typed_texts
            names = [self.within] if self.within else list(texts)[-1 if self.old in (AT_START, AT_END) else 0 :]
            edited = {
                name: rewritten(texts[name], self.old, self.new, is_symbols=stored.is_symbols(name))
                for name in names
                if name in texts
            }
            if not (edited := {name: text for name, text in edited.items() if text != texts[name]}):
                return
            tried |= {"text": " | ".join(texts[name] for name in edited), "edited": " | ".join(edited.values())}
            said = stored.predicted(edited)
            tried |= {"changed": said.is_changed, "after": said.prediction, "confidence_after": said.confidence}
            tried |= {"correct_after": said.is_right}
        yield tried | {"error": next(iter(refused), None)}
