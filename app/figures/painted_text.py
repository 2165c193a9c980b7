"""Scores painted on the user's own characters."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from markupsafe import Markup, escape

from heedmap.app.figures.blocks import Html
from heedmap.app.figures.markup import number
from heedmap.app.figures.theme import Scale
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.units import Unit
from heedmap.attribution.verdicts import missed_units
from heedmap.models.text.spans import Span, sentence_spans

SHOWN_AROUND = 240  # characters outside the attributed part that stay in view; the rest is folded
_BETWEEN_WORDS = re.compile(r"(?<=[\s。，、])\S")  # a word's first letter; Chinese and Japanese have no spaces


@dataclass(frozen=True)
class Text:
    """One of a result's strings. `outline` is underlined, as an answer is."""

    title: str
    text: str
    outline: Span | None = None
    large: bool = False


@dataclass(frozen=True)
class Mark:
    start: int
    end: int
    value: float
    unknown: bool = False  # the model cannot read it
    struck: bool = False  # it was switched off
    missed: bool = False  # the challenge found that it matters more than its value says


def painted_result(result: Explanation, target: int, texts: Mapping[str, Text], level: str = "words") -> Html:
    """`texts` maps each kind of unit to its string. `level` is words, tokens or sentences, which total the same."""
    return painted(texts, marks_of(result, target, texts, level), signed=result.signed, divided=level == "tokens")


def marks_of(result: Explanation, target: int, texts: Mapping[str, Text], level: str) -> dict[str, list[Mark]]:
    found = result.targets[target]
    units, values = result.units, found.values
    if level == "tokens" and found.part_values is not None:
        units, values = result.parts, found.part_values
    off = () if units is result.parts else result.experiments.get("switched_off", ())
    marks = marks_by_kind(units, values.tolist(), off)
    if level == "sentences":
        marks = {kind: by_sentence(texts[kind].text, own) for kind, own in marks.items() if kind in texts}
    for unit in (result.units[index] for index in missed_units(result, target)):
        marks[unit.kind] = [
            replace(mark, missed=True) if mark.start < unit.end and unit.start < mark.end else mark
            for mark in marks.get(unit.kind, ())
        ]
    return marks


def marks_by_kind(units: Sequence[Unit], values: Sequence[float], off: Collection[int] = ()) -> dict[str, list[Mark]]:
    marks: dict[str, list[Mark]] = {}
    for at, (unit, value) in enumerate(zip(units, values, strict=True)):
        mark = Mark(unit.start, unit.end, value, bool(unit.details.get("unknown")), at in off)
        marks.setdefault(unit.kind, []).append(mark)
    return marks


def by_sentence(text: str, marks: Sequence[Mark]) -> list[Mark]:
    """Each mark counts towards the sentence that it starts in, so the total is kept."""
    starts = iter([start for start, _ in sentence_spans(text, marks[0].start, marks[-1].end)][1:])
    upcoming = next(starts, None)
    merged: list[Mark] = []
    for mark in marks:
        opens = not merged
        while upcoming is not None and mark.start >= upcoming:
            opens, upcoming = True, next(starts, None)
        last = Mark(mark.start, mark.end, 0.0) if opens else merged.pop()
        merged.append(Mark(last.start, mark.end, last.value + mark.value))
    return merged


def painted(
    texts: Mapping[str, Text], marks: Mapping[str, Sequence[Mark]], *, signed: bool, divided: bool = False
) -> Html:
    """Several texts on one colour scale, with its legend."""
    shown = [mark for kind in texts for mark in marks.get(kind, ())]
    # An answer's own words would pale everything else, so they may run off the scale.
    around = [mark.value for kind, text in texts.items() for mark in marks.get(kind, ()) if not _within(text, mark)]
    scale = Scale.of(around if any(around) else [mark.value for mark in shown], signed)
    parts = [_one_text(text, marks.get(kind, ()), scale, divided) for kind, text in texts.items()]
    parts.append(scale.legend())
    if (largest := max((mark.value for mark in shown), key=abs, default=0)) and abs(largest) > scale.limit:
        beyond = '<p class="hm-caption">The underlined text runs off the scale, to {}.</p>'
        parts.append(Markup(beyond).format(number(largest, sign=signed)))
    if any(mark.unknown for mark in shown):
        key = '<p class="hm-caption"><span class="hm-unknown">Wavy underline</span>: the model cannot read it.</p>'
        parts.append(Markup(key))
    if any(mark.missed for mark in shown):
        key = '<p class="hm-caption"><span class="hm-missed">Dashed box</span>: it matters more than is shown.</p>'
        parts.append(Markup(key))
    return Html(Markup('<div class="hm-painted">{}</div>').format(Markup().join(parts)))


def _within(source: Text, mark: Mark) -> bool:
    return source.outline is not None and source.outline[0] <= mark.start and mark.end <= source.outline[1]


def _one_text(source: Text, marks: Sequence[Mark], scale: Scale, divided: bool) -> Markup:
    text = source.text
    first, last = (marks[0].start, marks[-1].end) if marks else (0, 0)
    if source.outline:
        first, last = min(first, source.outline[0]), max(last, source.outline[1])
    near_start, near_end = _in_view(text, first, last)
    pieces = [_outside(text[near_start:first])]
    at = first
    for mark in marks:
        pieces += [_outlined(source, at, mark.start), _mark(source, mark, scale)]
        at = mark.end
    pieces += [_outlined(source, at, last), _outside(text[last:near_end])]
    return Markup('<div class="hm-label">{}</div>{}<div class="hm-text{}" dir="auto">{}</div>{}').format(
        source.title,
        _folded(text[:near_start], "earlier"),
        " hm-divided" * divided + " hm-large" * source.large,
        Markup().join(pieces),
        _folded(text[near_end:], "later"),
    )


def _in_view(text: str, first: int, last: int) -> Span:
    """`first` to `last` and some text on each side, cut between words."""
    start, end = max(first - SHOWN_AROUND, 0), min(last + SHOWN_AROUND, len(text))
    if start and (gap := _BETWEEN_WORDS.search(text, start, first + 1)):
        start = gap.start()
    if end < len(text) and (gaps := list(_BETWEEN_WORDS.finditer(text, last, end + 1))):
        end = gaps[-1].start()
    return start, end


def _mark(source: Text, mark: Mark, scale: Scale) -> Markup:
    return Markup('<span class="hm-mark{}" style="background:{}" title="{}">{}</span>').format(
        "".join(f" hm-{state}" for state in ("unknown", "struck", "missed") if getattr(mark, state)),
        scale.colour(mark.value),
        number(mark.value, sign=scale.signed),
        _outlined(source, mark.start, mark.end),
    )


def _outlined(source: Text, start: int, end: int) -> Markup:
    text = source.text
    first, last = (min(max(edge, start), end) for edge in source.outline or (start, start))
    if first >= last:
        return escape(text[start:end])
    return Markup('{}<span class="hm-outlined">{}</span>{}').format(text[start:first], text[first:last], text[last:end])


def _outside(text: str) -> Markup:
    return Markup('<span class="hm-outside" title="Not attributed">{}</span>').format(text) if text else Markup()


def _folded(text: str, which: str) -> Markup:
    if not text:
        return Markup()
    return Markup(
        '<details class="hm-more"><summary>{:,} {} characters, not attributed</summary>'
        '<div class="hm-text hm-outside" dir="auto">{}</div></details>'
    ).format(len(text), which, text)
