"""One span's score in its window, and the answer that the model gives on the whole passage after a change."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError, require_choice
from heedmap.attribution.inside.network import Choices
from heedmap.attribution.probe import Probe
from heedmap.attribution.problem import Outcome
from heedmap.attribution.units import Target, Unit
from heedmap.attribution.wording import percent
from heedmap.models.encoded import Layout, Readout
from heedmap.models.tasks.qa.answers import Candidates, Choice
from heedmap.models.tasks.qa.windows import Window
from heedmap.models.text.encoded import EncodedText

SCORES = ("span_logit", "log_odds", "log_probability")


class SpanReadout(Readout):
    """A raw logit ignores the rival answers. The other scores set the span against all that its window allows."""

    def __init__(self, candidates: Candidates, chosen: Choice, layout: Layout, kind: str, abstain: bool) -> None:
        require_choice("score", kind, SCORES)
        self._candidates, self._chosen, self._kind, self._abstain = candidates, chosen, kind, abstain
        self._best = candidates.ranked(abstain)[0]
        is_best = chosen == self._best
        self.targets = [Target("answer" if is_best else "chosen answer", kind, is_predicted=is_best)]
        self.protected = [unit for unit in layout.owners[chosen.first : chosen.last + 1].unique().tolist() if unit >= 0]
        window = candidates.windows[chosen.window]
        self._others = window.allowed.clone()  # [position, 2]: where else an answer may start and end
        if window.null is not None:
            self._others[window.null] = True
        self._others[[chosen.first, chosen.last], [0, 1]] = False
        if kind == "log_odds" and not self._others.any():
            raise InputError("The passage allows only one answer, which has no odds. Give a longer passage.")

    def score(self, output: Tensor) -> Tensor:
        ends = torch.stack([output[:, self._chosen.first, 0], output[:, self._chosen.last, 1]], dim=1)
        if self._kind == "span_logit":
            return ends.sum(dim=1, keepdim=True)
        # Each end has its own softmax. Working from their odds keeps a near-certain answer from rounding to 1.
        odds = ends - output.masked_fill(~self._others.to(output.device), -1e9).logsumexp(dim=1)
        log_start, log_end = functional.logsigmoid(odds).unbind(dim=1)
        if self._kind == "log_probability":
            return (log_start + log_end)[:, None]
        other_start, other_end = functional.logsigmoid(-odds).unbind(dim=1)
        return (log_start + log_end - torch.logaddexp(other_start, log_start + other_end))[:, None]

    def choices(self, encoded: EncodedText, target: int, probe: Probe) -> Choices:
        """Where the answer starts and ends, among the places that the window allows."""
        text, ends = encoded.text, [self._chosen.first, self._chosen.last]
        allowed = self._others.clone()
        allowed[ends, [0, 1]] = True
        logits = encoded.run(encoded.inputs, probe)[0].cpu().masked_fill(~allowed, -torch.inf)
        names = [text.spelling(token) if token else "no answer" for token in text.tokens]
        return Choices(logits.T.softmax(dim=1), names.__getitem__, ends, places=["Answer's start", "Answer's end"])

    def places(self, target: int) -> Sequence[int]:
        return self._chosen.first, self._chosen.last

    def outcomes(self, encoded: EncodedText, keep: Tensor, probe: Probe | None) -> list[Outcome]:
        """Every window that holds a removed word is read again, and with changed heads all are."""
        units, windows = encoded.layout.units, self._candidates.windows
        removed = [[unit for unit, stays in zip(units, row, strict=True) if not stays] for row in keep.tolist()]
        logits = []
        for index, (window, known) in enumerate(zip(windows, self._candidates.logits, strict=True)):
            if len(windows) > 1:
                progress.report("Reading the passage again", index, len(windows))
            if index == self._chosen.window:
                logits.append(encoded.run_keeping(keep, probe))
            elif (hidden := _hidden(window, removed)).any() or probe:
                vectors = encoded.backbone.embed(window.text)
                stand_in = encoded.backbone.baseline_vector(encoded.baseline, window.text)
                vectors = torch.where(hidden.to(vectors.device)[..., None], stand_in, vectors)
                logits.append(encoded.backbone.run([window.text], vectors, probe))
            else:
                logits.append(known.expand(len(keep), -1, -1))
        rows = zip(removed, *logits, strict=True)
        return [self._outcome(Candidates(windows, by_window), gone) for gone, *by_window in rows]

    def _outcome(self, candidates: Candidates, removed: Sequence[Unit]) -> Outcome:
        best, before = candidates.answer(candidates.ranked(self._abstain)[0]), self._candidates.answer(self._best)
        is_hidden = any(unit.kind == "passage" and unit.start < best.end and best.start < unit.end for unit in removed)
        said = (
            f"“{best.answer}”{', a place where words were hidden' if is_hidden else ''}" if best.answer else "no answer"
        )
        holds = (best.start, best.end) == (before.start, before.end) and not is_hidden
        return Outcome(f"{said} ({percent(best.probability, rough=True)})", holds)


def _hidden(window: Window, removed: Sequence[Sequence[Unit]]) -> Tensor:
    """[row, position]: the tokens of each row's removed units."""
    touched = {
        (unit.kind, unit.start): window.positions(unit.start, unit.end, unit.kind)
        for unit in {(unit.kind, unit.start): unit for row in removed for unit in row}.values()
    }
    hidden = torch.zeros(len(removed), len(window.text), dtype=torch.bool)
    for row, units in enumerate(removed):
        hidden[row, [position for unit in units for position in touched[unit.kind, unit.start]]] = True
    return hidden
