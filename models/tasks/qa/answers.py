"""Finding answers in a passage's start and end logits, and scoring one of them as its input changes."""

import re
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from math import exp
from numbers import Integral
from operator import attrgetter

import torch
from torch import Tensor
from torch.nn import functional

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError
from heedmap.attribution.internals.network import Choices
from heedmap.attribution.kernels import is_rough
from heedmap.attribution.probe import Probe
from heedmap.attribution.units import Outcome, Target
from heedmap.attribution.wording import percent
from heedmap.models.backbones.base import Encoder
from heedmap.models.core.encoded import Readout
from heedmap.models.tasks.qa.schema import Answer
from heedmap.models.tasks.qa.windows import EncodedWindow, Window, answer_places, windows_of
from heedmap.models.text.spans import Span
from heedmap.models.text.tokens import Cuts, Tokenised

LONGEST_ANSWER = 30  # tokens

_RUNNERS_UP = 4
_CONSIDERED = 20  # spans of each window; some repeat each other's text
_MOST_MENTIONS = 1000  # of a named answer, among which the model's favourite is looked for
_NO_OTHER = -1e4  # stands for the score of another answer where there is none, so that margins stay finite
_REREADING = "Reading the passage again"

_SCORE = attrgetter("score")


@dataclass(frozen=True)
class Candidate:
    """An answer as the model sees it: a window's number, and two positions in that window."""

    window: int
    first: int
    last: int
    score: float = field(compare=False)  # its start logit plus its end logit


class Candidates:
    """The answers that a model finds in a passage, from each window's start and end logits.

    With one window, a span's probability is softmax(start) x softmax(end) over the places where an answer may lie, "no
    answer" included. With several, all share one softmax, and "no answer" gets its lowest score in any window.
    """

    def __init__(self, windows: Sequence[Window], logits: Sequence[Tensor] | Tensor) -> None:
        self.windows = windows
        self.logits = [
            rows[: len(window.text)].detach().cpu().double() for window, rows in zip(windows, logits, strict=True)
        ]
        if not all(rows.isfinite().all() for rows in self.logits):
            raise InputError("The model gave logits that are not finite. Check its weights.")
        self.nulls = [self._at(at, one.null, one.null) for at, one in enumerate(windows) if one.null is not None]
        self.null = min(self.nulls, key=_SCORE, default=None)
        spans = (span for at, window in enumerate(windows) for span in _best_in(at, window, self.logits[at]))
        self.spans = sorted(spans, key=_SCORE, reverse=True)
        if not self.spans:
            raise InputError("The passage has no word that this model can give as an answer. Check its text.")
        self._log_total = torch.stack([self._log_mass(at) for at in range(len(windows))]).logsumexp(dim=0).item()

    @property
    def leans_to_none(self) -> bool:
        return self.null is not None and self.null.score > self.spans[0].score

    def text(self, span: Candidate) -> str:
        return self.windows[span.window].text_of(span.first, span.last)

    def answer(self, span: Candidate, runners_up: Sequence[Candidate] = ()) -> Answer:
        start, end = self.windows[span.window].characters(span.first, span.last)
        probability, others = exp(min(span.score - self._log_total, 0)), tuple(map(self.answer, runners_up))
        return Answer(answer=self.text(span), start=start, end=end, probability=probability, runners_up=others)

    def best(self, abstain: bool) -> Answer:
        best, *others = self.ranked(abstain)
        return self.answer(best, others)

    def ranked(self, abstain: bool) -> list[Candidate]:
        """The best and its runners-up, no two with the same text."""
        spans = sorted([*self.spans, self.null], key=_SCORE, reverse=True) if abstain and self.null else self.spans
        distinct: dict[str, Candidate] = {}
        for span in spans:
            distinct.setdefault(self.text(span), span)
            if len(distinct) > _RUNNERS_UP:
                break
        return list(distinct.values())

    def find(self, answer: object) -> Candidate:
        """The span that a user named. Of several mentions of a text, it is the one that the model scores highest."""
        slices = _slices(self.windows[0].passage, answer)
        if slices == [(0, 0)]:
            if self.null is None:
                raise InputError("This model cannot give no answer. Name some words of the passage as the answer.")
            return self.null
        found = []
        for number, window in enumerate(self.windows):
            opening = 0 if window is self.windows[0] else window.extent()[0]
            closing = len(window.passage) if window is self.windows[-1] else window.extent()[1]
            for start, end in slices:
                if opening <= start and end <= closing and (places := window.positions(start, end)):
                    found.append(self._at(number, places[0], places[-1]))
        if not found:
            raise InputError("That answer is too long to read at once, or has no readable word. Name a shorter span.")
        owned = [span for span in found if self.windows[span.window].allowed[span.first, 0]]
        return max(owned or found, key=_SCORE)

    def _at(self, window: int, first: int, last: int) -> Candidate:
        logits = self.logits[window]
        return Candidate(window, first, last, (logits[first, 0] + logits[last, 1]).item())

    def _log_mass(self, window: int) -> Tensor:
        allowed = self.windows[window].allowed.clone()
        if self.null is not None and self.null.window == window:
            allowed[self.null.first] = True
        return self.logits[window].masked_fill(~allowed, -torch.inf).logsumexp(dim=0).sum()


class SpanReadout(Readout):
    """One span's score. A raw logit ignores other answers, and the other scores set it against all in its window."""

    def __init__(
        self, candidates: Candidates, chosen: Candidate, encoded: EncodedWindow, kind: str, abstain: bool
    ) -> None:
        self._candidates, self._kind, self._abstain = candidates, kind, abstain
        ranked = candidates.ranked(abstain)
        self._best, self._text = candidates.answer(ranked[0]), candidates.text(chosen)
        is_best = chosen == ranked[0]
        role = "answer" if is_best else "runner-up" if chosen in ranked else "chosen answer"
        about = f"the {role} “{self._text}”" if self._text else "giving no answer"
        self.targets = [Target("answer" if is_best else "chosen answer", kind, about, is_best)]
        owners = encoded.layout.owners[chosen.first : chosen.last + 1]
        self.protected = owners[owners >= 0].unique().tolist()
        self.anchors = self.protected if encoded.deletes else ()
        self._number, self._real = chosen.window, encoded
        # The logits of each window that has been read as it is typed, so that a verdict needs no pass of its own.
        self._known = {one.key: logits for one, logits in zip(candidates.windows, candidates.logits, strict=True)}
        self._read_at(candidates.windows[chosen.window], chosen.first, chosen.last)
        if not self._has_score:
            raise InputError("The passage allows one answer, which has no odds. Lengthen it, or use score=span_logit.")
        # What the other windows offer, for `margins`.
        spans = (span for span in candidates.spans if span.window != chosen.window)
        self._best_elsewhere = next((span.score for span in spans if candidates.text(span) != self._text), _NO_OTHER)
        nulls = [null.score for null in candidates.nulls if null.window != chosen.window]
        self._null_elsewhere = min(nulls, default=torch.inf)

    def score(self, output: Tensor) -> Tensor:
        ends = torch.stack([output[:, self._first, 0], output[:, self._last, 1]], dim=1)
        if self._kind == "span_logit":
            return ends.sum(dim=1, keepdim=True)
        # Each end has its own softmax. Working from their odds keeps a near-certain answer from rounding to 1.
        odds = ends - output.masked_fill(~self._others.to(output.device), -1e9).logsumexp(dim=1)
        log_start, log_end = functional.logsigmoid(odds).unbind(dim=1)
        if self._kind == "log_probability":
            return (log_start + log_end)[:, None]
        other_start, other_end = functional.logsigmoid(-odds).unbind(dim=1)
        return (log_start + log_end - torch.logaddexp(other_start, log_start + other_end))[:, None]

    def margins(self, output: Tensor) -> Tensor:
        """The lead of the answer's text over any other. The other windows are taken to score as they did."""
        return output.new_tensor([[self._margin(logits)] for logits in output.detach().cpu()])

    def after_removal(self, encoded: EncodedWindow, keep: Tensor) -> Sequence[tuple[Readout, Tensor]]:
        if not encoded.deletes:
            return super().after_removal(encoded, keep)
        read = []
        for stays, (row, output) in zip(keep, encoded.run_retyped(keep, self.anchors), strict=True):
            moved = copy(self)
            moved._read_at(self._window.retyped(row), row.place(self._first), row.place(self._last, edge=-1))
            if encoded is self._real and not row.hidden and not is_rough():
                self._known[moved._window.key] = output[0]
            if moved._has_score:
                read.append((moved, output))
            else:  # the only answer that is left has no odds, so there the words are hidden instead
                read.append((self, encoded.run(encoded.inputs_keeping(stays[None]))))
        return read

    def choices(self, encoded: EncodedWindow, target: int, probe: Probe) -> Choices:
        """Where the answer starts and ends, among the places that the window allows."""
        text, ends = encoded.text, [self._first, self._last]
        allowed = self._others.clone()
        allowed[ends, [0, 1]] = True
        logits = encoded.run(encoded.inputs, probe)[0].cpu().masked_fill(~allowed, -torch.inf)
        names = [text.spelling(token) if token else "no answer" for token in text.tokens]
        return Choices(logits.T.softmax(dim=1), names.__getitem__, ends, places=["Answer's start", "Answer's end"])

    def places(self, target: int) -> Sequence[int]:
        return self._first, self._last

    def outcomes(self, encoded: EncodedWindow, keep: Tensor, probe: Probe | None) -> list[Outcome]:
        cuts = [encoded.cuts(gone.nonzero().flatten().tolist()) for gone in ~keep]
        if probe or not encoded.deletes:
            return self._outcomes_hiding(encoded, keep, cuts, probe)
        return [self._outcome_on(encoded.backbone, encoded.tokenise_without(row)) for row in cuts]

    def _read_at(self, window: Window, first: int, last: int) -> None:
        self._window, self._first, self._last = window, first, last
        self._others = window.allowed.clone()  # [position, 2]: where else an answer may start and end
        if window.null is not None:
            self._others[window.null] = True
        self._others[[first, last], [0, 1]] = False
        self._has_score = self._kind != "log_odds" or bool(self._others.any())

    def _margin(self, logits: Tensor) -> float:
        window = self._window
        found = [(window.text_of(span.first, span.last), span.score) for span in _best_in(self._number, window, logits)]
        if window.null is not None and (self._abstain or not self._text):
            found.append(("", min(logits[window.null].sum().item(), self._null_elsewhere)))
        if self._text:
            found.append((self._text, (logits[self._first, 0] + logits[self._last, 1]).item()))
        own = max(score for text, score in found if text == self._text)
        return own - max([self._best_elsewhere, *(score for text, score in found if text != self._text)])

    def _outcome_on(self, backbone: Encoder, text: Tokenised) -> Outcome:
        """The whole passage is cut into windows again. Those that come out as they were are not read twice."""
        if not len(text) or not answer_places(text).any():
            return Outcome("no answer", not self._best.answer, "no words are left to answer with")
        if "question" not in text.kinds and not backbone.can_run(text):
            return Outcome("no answer", False, "no question is left to answer")
        windows = windows_of(backbone, text)
        unread = [window for window in windows if window.key not in self._known]
        outputs = backbone.run_each([window.text for window in unread], stage=_REREADING if len(windows) > 1 else None)
        known = self._known | {window.key: output[0] for window, output in zip(unread, outputs, strict=True)}
        best = Candidates(windows, [known[window.key] for window in windows]).best(self._abstain)
        return _outcome(best, best.answer == self._best.answer)

    def _outcomes_hiding(
        self, encoded: EncodedWindow, keep: Tensor, cuts: Sequence[Cuts], probe: Probe | None
    ) -> list[Outcome]:
        """Every window that holds a hidden word is read again, and with changed heads all are."""
        windows, logits = self._candidates.windows, []
        for number, (window, known) in enumerate(zip(windows, self._candidates.logits, strict=True)):
            if len(windows) > 1:
                progress.report(_REREADING, number, len(windows))
            if number == self._number:
                logits.append(encoded.run_keeping(keep, probe))
            elif any(hidden := [window.text.covering(row) for row in cuts]) or probe:
                vectors = torch.cat([encoded.vectors_hiding(window.text, positions) for positions in hidden])
                logits.append(encoded.backbone.run([window.text], vectors, probe))
            else:
                logits.append(known.expand(len(keep), -1, -1))
        outcomes = []
        for row, *by_window in zip(cuts, *logits, strict=True):
            best = Candidates(windows, by_window).best(self._abstain)
            is_hidden = any(start < best.end and best.start < end for start, end in row.get("passage", ()))
            holds = (best.start, best.end) == (self._best.start, self._best.end) and not is_hidden
            outcomes.append(_outcome(best, holds, ", a place where words were hidden" if is_hidden else ""))
        return outcomes


def best_spans(logits: Tensor, allowed: Tensor, count: int = 1) -> tuple[Tensor, Tensor, Tensor]:
    """The scores, first positions and last positions of the best spans, each [..., count].

    `logits` is [..., position, 2], and `allowed` says where a span may start and end. Where there are fewer than
    `count` spans, the rest score minus infinity.
    """
    start, end = logits.masked_fill(~allowed, -torch.inf).unbind(-1)
    ends = functional.pad(end, (0, LONGEST_ANSWER - 1), value=-torch.inf).unfold(-1, LONGEST_ANSWER, 1)
    scores = (start[..., None] + ends).flatten(-2)  # [..., first position * length]
    best = scores.topk(min(count, scores.shape[-1]))
    first = best.indices // LONGEST_ANSWER
    return best.values, first, first + best.indices % LONGEST_ANSWER


def _best_in(number: int, window: Window, logits: Tensor) -> list[Candidate]:
    found = zip(*(column.tolist() for column in best_spans(logits, window.allowed, _CONSIDERED)), strict=True)
    return [Candidate(number, first, last, score) for score, first, last in found if score > -torch.inf]


def _outcome(best: Answer, holds: bool, remark: str = "") -> Outcome:
    said = f"“{best.answer}”{remark}" if best.answer else "no answer"
    return Outcome(f"{said} ({percent(best.probability, rough=True)})", holds)


def _slices(passage: str, answer: object) -> list[Span]:
    """Where in the passage a named answer may be. No answer is at (0, 0)."""
    if isinstance(answer, Answer):
        answer = (answer.start, answer.end)
    if isinstance(answer, str):
        return _mentions(passage, answer) if answer.strip() else [(0, 0)]
    match answer:
        case [Integral(), Integral()] as pair:
            start, end = map(int, pair)
            if 0 <= start < end <= len(passage) or start == end == 0:
                return [(start, end)]
            raise InputError(f"The answer ({start}, {end}) is not within the passage's {len(passage):,} characters.")
    raise InputError("answer must be text from the passage, a pair (start, end), or one of the runners-up.")


def _mentions(passage: str, text: str) -> list[Span]:
    """Whole words are preferred to parts of words, and the same letter case to another."""
    words = r"\s+".join(map(re.escape, text.split()))
    for pattern in (rf"(?<!\w){words}(?!\w)", words):
        for flags in (re.NOFLAG, re.IGNORECASE):
            if found := [match.span() for match in re.finditer(pattern, passage, flags)]:
                return found[:_MOST_MENTIONS]
    raise InputError(f"The passage does not contain {text[:60]!r}. Copy the answer from the passage.")
