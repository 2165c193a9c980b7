"""Scores painted on the user's own characters."""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from markupsafe import Markup, escape

from heedmap.app.figures.blocks import Html, caption
from heedmap.app.figures.theme import Mark, Scale, key, marks_of, scale_of, total
from heedmap.attribution.explanation import Explanation
from heedmap.models.text.spans import Span, sentence_spans, trimmed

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
class Stroke:
    """Characters that are painted as one."""

    start: int
    end: int
    mark: Mark


def painted_result(result: Explanation, target: int, texts: Mapping[str, Text], level: str = "words") -> Html:
    """`texts` maps each kind of unit to its string. `level` is words, tokens or sentences, which total the same."""
    return painted(texts, strokes_of(result, target, texts, level), signed=result.signed, divided=level == "tokens")


def strokes_of(result: Explanation, target: int, texts: Mapping[str, Text], level: str) -> dict[str, list[Stroke]]:
    of_parts = level == "tokens" and result.targets[target].part_values is not None
    units = result.parts if of_parts else result.units
    strokes: dict[str, list[Stroke]] = {}
    for unit, mark in zip(units, marks_of(result, target, of_parts=of_parts), strict=True):
        if unit.kind in texts:
            is_unknown = unit.details.get("unknown") and level != "sentences"
            own = replace(mark, states=mark.states | {"unknown"}) if is_unknown else mark
            strokes.setdefault(unit.kind, []).append(Stroke(unit.start, unit.end, own))
    if level == "sentences":
        return {kind: _by_sentence(texts[kind].text, own) for kind, own in strokes.items()}
    return strokes


def painted(
    texts: Mapping[str, Text], strokes: Mapping[str, Sequence[Stroke]], *, signed: bool, divided: bool = False
) -> Html:
    """Several texts on one colour scale, with its legend."""
    shown = [stroke.mark for kind in texts for stroke in strokes.get(kind, ())]
    # An answer's own words would pale everything else, so they may run off the scale.
    around = [
        one.mark
        for kind, text in texts.items()
        for one in strokes.get(kind, ())
        if not _within(text, one.start, one.end)
    ]
    scale = scale_of(around if any(mark.size > 0 for mark in around) else shown, signed)
    parts = [_one_text(text, strokes.get(kind, ()), scale, divided) for kind, text in texts.items()]
    parts.append(scale.legend())
    if (largest := max(shown, key=lambda mark: mark.size, default=Mark(0))).size > scale.limit:
        parts.append(caption(f"The underlined text runs off the scale, to {largest.text(signed)}."))
    return Html(Markup('<div class="hm-painted">{}{}</div>').format(Markup().join(parts), key(shown)))


def painted_span(text: str, mark: Mark, scale: Scale, attributes: str = "") -> Markup:
    return Markup('<span class="hm-mark{}"{} style="background-color:{}" title="{}">{}</span>').format(
        mark.classes, attributes, scale.colour(mark.value), mark.text(scale.signed), text
    )


def _by_sentence(text: str, strokes: Sequence[Stroke]) -> list[Stroke]:
    """Each stroke counts towards the sentence that it starts in, so the total is kept."""
    starts = [start for start, _ in sentence_spans(text, strokes[0].start, strokes[-1].end)][1:]
    sentences = (list(own) for _, own in groupby(strokes, lambda stroke: bisect_right(starts, stroke.start)))
    return [Stroke(own[0].start, own[-1].end, total(stroke.mark for stroke in own)) for own in sentences]


def _within(source: Text, start: int, end: int) -> bool:
    return source.outline is not None and source.outline[0] <= start and end <= source.outline[1]


def _one_text(source: Text, strokes: Sequence[Stroke], scale: Scale, divided: bool) -> Markup:
    text = source.text
    first, last = (strokes[0].start, strokes[-1].end) if strokes else (0, 0)
    if source.outline:
        first, last = min(first, source.outline[0]), max(last, source.outline[1])
    near_start, near_end = _in_view(text, first, last)
    pieces = [outside(text[near_start:first])]
    at = first
    for stroke in strokes:
        inside = _outlined(source, stroke.start, stroke.end)
        pieces += [_gap(source, at, stroke.start), painted_span(inside, stroke.mark, scale)]
        at = stroke.end
    pieces += [_gap(source, at, last), outside(text[last:near_end])]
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


def _gap(source: Text, start: int, end: int) -> Markup:
    """Text between units is faint, so that it is not taken for a unit with no effect."""
    shown, first, last = _outlined(source, start, end), *trimmed(source.text, (start, end))
    return shown if first == last or _within(source, first, last) else outside(shown)


def outside(text: str) -> Markup:
    return Markup('<span class="hm-outside" title="Not attributed">{}</span>').format(text) if text else Markup()


def _outlined(source: Text, start: int, end: int) -> Markup:
    text = source.text
    first, last = (min(max(edge, start), end) for edge in source.outline or (start, start))
    if first >= last:
        return escape(text[start:end])
    return Markup('{}<span class="hm-outlined">{}</span>{}').format(text[start:first], text[first:last], text[last:end])


def _folded(text: str, which: str) -> Markup:
    if not text:
        return Markup()
    return Markup(
        '<details class="hm-more"><summary>{:,} {} characters, not attributed</summary>'
        '<div class="hm-text hm-outside" dir="auto">{}</div></details>'
    ).format(len(text), which, text)
