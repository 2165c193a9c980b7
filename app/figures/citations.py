"""An answer with its citation marks, and the documents painted for one of its sentences."""

from collections import defaultdict
from collections.abc import Mapping

from markupsafe import Markup, escape

from heedmap.app.figures.blocks import Html
from heedmap.app.figures.marks import key, marks_of
from heedmap.app.figures.painted_text import painted_span
from heedmap.app.figures.theme import Scale
from heedmap.attribution.explanation import Explanation
from heedmap.models.tasks.chat.schema import ChatDisplay, citations, source_units

SMALLEST_SCALE = 5.0  # nats; without it, a sentence that has no source would have its noise painted in full colour


def source_numbers(result: Explanation) -> dict[int, int]:
    """Each cited unit's number, from 1, in the order in which the answer first cites them."""
    cited = dict.fromkeys(unit for target in range(len(result.targets)) for unit in citations(result, target))
    return {unit: place for place, unit in enumerate(cited, 1)}


def cited_answer(result: Explanation, chosen: int, label: str) -> Html:
    display, numbers = ChatDisplay.of(result), source_numbers(result)
    answer, pieces, at = display.prediction.output, [], 0
    for target, sentence in enumerate(display.context.sentences):
        marks = [
            Markup('<sup class="hm-cite" data-cites="{}" title="{}">{}</sup>').format(
                unit, display.context.titles[display.units[unit].document], numbers[unit]
            )
            for unit in citations(result, target)
        ]
        if not sentence.rests_on_documents:
            marks = [Markup('<sup class="hm-cite hm-unsourced">not from the documents</sup>')]
        claim = Markup('<span class="hm-claim" data-target="{}" aria-pressed="{}">{}{}</span>').format(
            target, str(target == chosen).lower(), answer[sentence.start : sentence.end], Markup().join(marks)
        )
        pieces += [escape(answer[at : sentence.start]), claim]
        at = sentence.end
    whole = Markup('<div class="hm-label">{}</div><div class="hm-cited" dir="auto">{}{}</div>')
    return Html(whole.format(label, Markup().join(pieces), answer[at:]))


def painted_documents(result: Explanation, target: int) -> Html:
    display, values = ChatDisplay.of(result), result.targets[target].values
    # Beside the result before a deletion, numbers of its own would give two sources the same one.
    cited = [] if "switched_off" in result.experiments else citations(result, target)
    numbers = source_numbers(result)
    sources = source_units(result) or list(range(len(result.units)))
    scale = Scale.of([*values[sources], SMALLEST_SCALE * result.signed], result.signed)
    marks = marks_of(result, target)
    spans: dict[int, dict[int, Markup]] = defaultdict(dict)
    for at, unit in enumerate(display.units):
        text = display.documents[unit.document][unit.start : unit.end]
        cite = Markup('<sup class="hm-cite">{}</sup>').format(numbers[at]) if at in cited else ""
        spans[unit.document][at] = painted_span(text, marks[at], scale, Markup(' data-unit="{}"').format(at)) + cite
    documents = Markup().join(_document(display, at, spans[at]) for at in range(len(display.documents)))
    first = cited[0] if cited else max(sources, key=lambda unit: values[unit])
    box = Markup('<div class="hm-painted"><div class="hm-documents" data-shows="{}" data-first="{}">{}</div>{}{}</div>')
    return Html(box.format(target, first, documents, scale.legend("log-probability"), key(marks)))


def _document(display: ChatDisplay, place: int, marks: Mapping[int, Markup]) -> Markup:
    text, pieces, at = display.documents[place], [], 0
    for index, mark in marks.items():
        pieces += [escape(text[at : display.units[index].start]), mark]
        at = display.units[index].end
    whole = Markup('<div class="hm-label">{}</div><div class="hm-text" dir="auto">{}{}</div>')
    return whole.format(display.context.titles[place], Markup().join(pieces), text[at:])
