"""The view of a chat model's answer: what did each sentence rely on, and do the sources say it?

Only the second can make anything green, since an invented sentence may rely on a source as much as a true one does.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

from markupsafe import Markup

from heedmap.app.figures import chat as figures
from heedmap.app.figures.blocks import Block, Heading, Headline, Html, Note, Table, Tone, caption, number, to_markup
from heedmap.app.figures.text import Text, painted_span
from heedmap.app.figures.theme import OUTLINES, Scale, key, marks_of, one_line
from heedmap.app.views.base import LONGEST_NAME, View
from heedmap.attribution.catalogue import CITED_SHARE, LEAST_CITED
from heedmap.attribution.explanation import deciding_units
from heedmap.attribution.verdicts import UNJUDGED
from heedmap.models.tasks.chat.schema import (
    ChatDisplay,
    Repeat,
    Sentence,
    citations,
    question_of,
    source_name,
    source_units,
)

RELIANCE_NOT_TRUTH = "Citations show what the model relied on, not whether the answer is true."
LONGEST_QUOTED = 160
LONGEST_DECISION = 480  # characters, of all the passages that decided a status
MOST_CALLED_OUT = 3  # sentences
SMALLEST_SCALE = 5.0  # nats; without it, a sentence that has no source would have its noise painted in full colour
LEAST_REASONED = 1.0  # nats

_ORIGINS = {
    "system": "the system message",
    "tools": "a tool's description",
    "user": "the user's message",
    "tool": "a tool's result",
    "assistant": "an earlier answer",
    "call": "an earlier call",
    "reasoning": "earlier reasoning",
}
_DECIDED_BY = {
    "supported": "The sources say {}",
    "unsupported": "The nearest that the sources come is {}",
    "contradicted": "The sources say otherwise: {}",
}
_WITHOUT_REASONING = "The answer's sources are measured with the reasoning left out, since it would stand in for them."


class ChatView(View):
    display: ChatDisplay
    quick_method = "key_masking"
    attention_on_request = True

    def nouns(self) -> str:
        return self.display.settings.units

    def input_name(self) -> str:
        return one_line(question_of(self.result.inputs), LONGEST_NAME)

    def unit_name(self, unit: int) -> str:
        return one_line(source_name(self.result.units[unit], self.display.context.titles), LONGEST_QUOTED)

    def explained(self, target: int) -> str:
        answer = _quoted(self.result.targets[target].label, LONGEST_NAME)
        if self._other:
            return f"the log-odds of {answer} against {_quoted(self._other, LONGEST_NAME)}"
        return f"the log-probability of {answer}"

    def holding(self) -> tuple[str, str]:
        if self._other:
            return "keeps which answer the model prefers", "changes which answer the model prefers"
        return "keeps the model's answer word for word", "changes the model's answer"

    def deletes(self) -> bool:
        return True

    @staticmethod
    def tone(verdict: Tone, reason: str) -> Tone:
        """The verdict is about reliance, which the findings have told. It is called out only if it casts doubt."""
        return "plain" if verdict == "pass" or reason in UNJUDGED else verdict

    def texts(self) -> dict[str, Text]:
        """None, since its units are in any number of documents, which `compared` paints."""
        return {}

    def headline(self) -> Headline:
        prediction = self.display.prediction
        other = f"rather than {_quoted(self._other)}" if self._other else ""
        return Headline("Given answer" if prediction.forced else "Answer", prediction.output, other)

    def marked_output(self, target: int) -> Html:
        """The answer painted by word, with each sentence's citations and status, and then those to distrust."""
        sentences, label = self._sentences, Markup('<div class="hm-label">{}</div>')
        claims = [self._claim(at, is_chosen=at == target) for at in range(len(sentences))]
        answer = figures.answer_with_parts(self.display.prediction.output, sentences, claims)
        statuses = [sentence.status for sentence in sentences]
        parts = [self._reasoning(), figures.filtered(label.format(self.headline().label), answer, statuses)]
        if self._other:
            other = Markup('<div>{}<div class="hm-cited" dir="auto">{}</div></div>')
            parts.append(other.format(label.format("Rather than"), self._other))
        if any(sentence.words for sentence in sentences):
            ends = "Each word, in nats: likelier without the documents", "relied on them"
            parts.append(figures.WORD_SCALE.legend(ends=ends))
        credit = self.display.context.credit
        parts += [self._distrusted(), *([caption(credit)] if credit else [])]
        return Html(Markup('<div class="hm-reply">{}</div>').format(Markup().join(parts)))

    def findings(self, target: int) -> list[Note]:
        if "switched_off" in self.result.experiments:
            return []  # its reliance and support were measured before the deletion
        lead, text = self._preference(target) if self._other else self._reliance(target)
        status = f"{self._sentences[target].status.capitalize()}:"
        notes = [Note(f"{lead} {text}", "remark", lead)] if lead else []
        return [*notes, Note(f"{status} {self._support(target)}", "remark", status)]

    def evidence(self, target: int, level: str = "words") -> list[Block]:
        """The findings as one statement, and the sources."""
        if not (notes := self.findings(target)):
            return self.compared(target)
        sentence, line = self._sentences[target], Markup("<p>{} {}</p>")
        leads = [*(Markup("<strong>{}</strong>").format(one.lead) for one in notes[:-1]), self._status(sentence)]
        lines = [line.format(lead, one.text.removeprefix(one.lead)) for lead, one in zip(leads, notes, strict=True)]
        if sentence.roles and not self._other:  # they are of one answer alone
            lines.append(figures.by_role(sentence.roles, Scale.of([*sentence.roles.values(), SMALLEST_SCALE], True)))
        return [Html(_statement(lines, "remark")), *self.compared(target)]

    def compared(self, target: int) -> list[Block]:
        """The documents or the conversation, painted, in a box that opens on the first source."""
        result, display = self.result, self.display
        values, marks, texts = result.targets[target].values, marks_of(result, target), display.texts
        # Beside the result before a deletion, numbers of its own would give two sources the same one.
        cited = [] if "switched_off" in result.experiments else self._cited[target]
        sources = source_units(result) or list(range(len(result.units)))
        scale = Scale.of([*values[sources], SMALLEST_SCALE * result.signed], result.signed)
        first = cited[0] if cited else max(sources, key=lambda unit: marks[unit].size)
        spans: list[list[figures.Splice]] = [[] for _ in texts]
        wanted = set()
        for at, (unit, mark) in enumerate(zip(display.units, marks, strict=True)):
            text = texts[unit.document].text[unit.start : unit.end]
            cite = Markup('<sup class="hm-cite">{}</sup>').format(self._numbers[at]) if at in cited else ""
            span = painted_span(text, mark, scale, Markup(' data-unit="{}"').format(at))
            spans[unit.document].append((unit.start, unit.end, span + cite))
            if at in (first, *cited) or mark.states & OUTLINES.keys() or scale.share(mark.value) >= CITED_SHARE:
                wanted.add((unit.document, unit.start))
        box = Markup('<div class="hm-documents" data-shows="{}" data-first="{}">{}</div>').format(
            target, first, figures.transcript(texts, display.context.titles, spans, wanted)
        )
        ends = ("favours the other answer", "favours this one") if self._other else None
        legend = scale.legend("log-probability", ends=ends)
        return [Html(Markup('<div class="hm-painted">{}{}{}</div>').format(box, legend, key(marks)))]

    def details(self, target: int) -> list[Block]:
        if not self.result.signed:
            return []
        rows: list[list[str | float | None]] = []
        statuses = []
        for at, sentence in enumerate(self._sentences):
            values = marks_of(self.result, at)
            sources: list[list[str | float | None]] = [
                [f"[{self._numbers[unit]}] {self.unit_name(unit)}", values[unit].value, self._how_measured(at, unit)]
                for unit in self._cited[at]
            ] or [[self._origin(at), sentence.reliance, "Deleting all the documents"]]
            part = one_line(f"{sentence.name} = " * bool(sentence.name) + self.result.targets[at].label, LONGEST_QUOTED)
            support = f"{sentence.status.capitalize()}. {self._decision(sentence)}".strip()
            rows += [[part, support, *sources[0]], *(["", "", *source] for source in sources[1:])]
            statuses += [sentence.status] * len(sources)
        columns = ["Part of the answer", "Do the sources say it?", "Relied on", "Fall, in nats", "Measured by"]
        heading, table = to_markup(Heading("Citations")), to_markup(Table(columns, rows, statuses))
        return [Html(figures.filtered(heading, table, [sentence.status for sentence in self._sentences]))]

    @property
    def _sentences(self) -> Sequence[Sentence]:
        return self.display.context.sentences

    @property
    def _other(self) -> str | None:
        """The answer that a contrast sets this one against."""
        return self.display.inputs.against

    @property
    def _is_conversation(self) -> bool:
        """With every message measured, which release 0.1 did not do."""
        return bool(self.display.context.texts)

    @cached_property
    def _cited(self) -> list[list[int]]:
        return [citations(self.result, target) for target in range(len(self.result.targets))]

    @cached_property
    def _numbers(self) -> dict[int, int]:
        """Each cited unit's number, from 1, in the order in which the answer first cites them."""
        cited = dict.fromkeys(unit for units in self._cited for unit in units)
        return {unit: place for place, unit in enumerate(cited, 1)}

    # The answer.

    def _claim(self, target: int, *, is_chosen: bool) -> Markup:
        sentence, cite = self._sentences[target], Markup('<sup class="hm-cite" data-cites="{}" title="{}">{}</sup>')
        marks = [cite.format(unit, self.unit_name(unit), self._numbers[unit]) for unit in self._cited[target]]
        if not sentence.rests_on_documents and not self._other:
            marks.append(figures.plain_tag(self._origin(target).lower()))
        if sentence.appears_earlier is None:
            marks.append(self._status(sentence))
        elif not sentence.appears_earlier:
            marks.append(figures.plain_tag("! in no source", "unsupported"))
        words = figures.painted_words(self.display.prediction.output, sentence)
        return Markup('<span class="hm-claim" data-target="{}" aria-pressed="{}"><span>{}</span>{}</span>').format(
            target, str(is_chosen).lower(), words, Markup().join(marks)
        )

    def _status(self, sentence: Sentence) -> Markup:
        return figures.status_tag(sentence.status, self._decision(sentence))

    def _reasoning(self) -> Markup:
        if not (reasoning := self.display.prediction.reasoning):
            return Markup()
        thoughts = [
            (one.start, one.end, figures.painted_words(reasoning, one)) for one in self.display.context.reasoning
        ]
        return figures.folded("Reasoning", figures.spliced(reasoning, thoughts), caption(_WITHOUT_REASONING))

    def _distrusted(self) -> Markup:
        """The sentences that look sourced and are not."""
        found: dict[str, list[Markup]] = {}
        for at, sentence in enumerate(self._sentences):
            if sentence.supported is not False:
                continue
            quote = Markup('<bdi data-target="{}">{}</bdi>').format(at, _quoted(self.result.targets[at].label))
            if sentence.rests_on_documents and sentence.contradicted:
                found.setdefault("Relies on the sources, which say otherwise:", []).append(quote)
            elif sentence.rests_on_documents:
                found.setdefault("Relies on a source that does not say it:", []).append(quote)
            elif sentence.relies and self._strongest_speaker(sentence) == "assistant":
                found.setdefault("Relies on an earlier answer, and no source says it:", []).append(quote)
        lines = [
            Markup("<p><strong>{}</strong> {}{}</p>").format(
                lead,
                Markup(" ").join(quotes[:MOST_CALLED_OUT]),
                f" and {len(quotes) - MOST_CALLED_OUT} more." if len(quotes) > MOST_CALLED_OUT else "",
            )
            for lead, quotes in found.items()
        ]
        return _statement(lines, "warning") if lines else Markup()

    # What a sentence relied on.

    def _origin(self, target: int) -> str:
        """Where it came from, in a few words."""
        sentence, cited = self._sentences[target], self._cited[target]
        if not sentence.has_sources:
            if sentence.roles.get("reasoning", 0) >= LEAST_REASONED:
                return "From its reasoning"
            return "Not from the conversation" if self._is_conversation else "Not from the documents"
        deciding = (deciding_units(self.result.targets[target]) or cited[:1]) if cited else []
        documents = [self.display.units[unit].document for unit in deciding]
        if speaker := None if sentence.rests_on_documents else self._strongest_speaker(sentence):
            names = [self._name(at) for at in documents if self.display.texts[at].role == speaker] or [
                _ORIGINS[speaker]
            ]
        else:
            names = list(map(self._name, documents))
        return f"From {_listed(dict.fromkeys(names))}" if names else "No one source"

    def _strongest_speaker(self, sentence: Sentence) -> str | None:
        """Of the two whose words may be relied on and yet be no documents."""
        speakers = [role for role in ("assistant", "user") if role in sentence.roles]
        return max(speakers, key=sentence.roles.__getitem__, default=None)

    def _name(self, document: int) -> str:
        text = self.display.texts[document]
        return _ORIGINS.get(text.kind) or _ORIGINS.get(text.role) or self.display.context.titles[document]

    def _reliance(self, target: int) -> tuple[str, str]:
        """A lead, and the rest. Values with no sign cite nothing, so they may have nothing to say."""
        sentence, cited, lead = self._sentences[target], self._cited[target], f"{self._origin(target)}:"
        if not source_units(self.result):
            return "No documents:", "the model had only the question, so there is nothing to cite."
        if cited:
            return lead, self._effect(target, cited[0])
        if sentence.has_sources:
            speaker = None if sentence.rests_on_documents else self._strongest_speaker(sentence)
            gone, fall = (
                ("all of those", sentence.roles[speaker]) if speaker else ("all the sources", sentence.reliance)
            )
            text = f"deleting {gone} makes this {_rarer(fall)}, but no one part stands out."
            return (lead, text) if self.result.signed else ("", "")
        if (reasoned := sentence.roles.get("reasoning", 0)) >= LEAST_REASONED:
            return lead, f"it needs no source, and leaving the reasoning out makes it {_rarer(reasoned)}."
        if self._is_conversation:
            return lead, "deleting all of it takes too little from this part's log-probability to count."
        fall_text = f"only {number(sentence.reliance)} nats" if sentence.reliance > 0.005 else "nothing"
        return lead, f"deleting them all takes {fall_text} from this part's log-probability."

    def _preference(self, target: int) -> tuple[str, str]:
        found = self.result.targets[target]
        lead = f"The model prefers {'this' if found.score > 0 else 'the other'} answer:"
        text = f"the log-odds are {number(found.score, sign=True)}."
        for side, sign in (("this answer", 1), ("the other", -1)) if self.result.signed else ():
            unit = int((sign * found.values).argmax())
            if (fall := sign * float(found.values[unit])) >= LEAST_CITED:
                by = f"by {'' if self._was_deleted(unit) else 'an estimated '}{number(fall)} nats"
                text += f" {_quoted(self.result.units[unit].label, LONGEST_NAME)} favours {side} most, {by}."
        return lead, text

    def _effect(self, target: int, unit: int) -> str:
        """What deleting a sentence's first source was seen to do."""
        found, source = self.result.targets[target], f"source {self._numbers[unit]}"
        if repeat := self._repeat(target, unit):
            others = " and ".join(_quoted(self.result.units[at].label, 60) for at in repeat.units if at != unit)
            return f"{source} is repeated by {others}. Deleting them together makes this {_rarer(repeat.fall)}."
        evidence, fall = deciding_units(found), float(found.values[unit])
        if len(evidence) > 1 or (evidence and not self._was_deleted(unit)):
            numbers = _listed(sorted(self._numbers[one] for one in evidence))
            sources = f"sources {numbers} together" if len(evidence) > 1 else f"source {numbers}"
            given = "conversation" if self._is_conversation else "documents"
            return f"deleting {sources} takes away most of what the {given} gave this."
        if self._was_deleted(unit):
            return f"deleting {source} makes this {_rarer(fall)}."
        return f"{source} has the highest value, {number(fall)} nats. No deletion has confirmed that."

    def _how_measured(self, target: int, unit: int) -> str:
        if self._repeat(target, unit):
            return "Deleting it with its repeats"
        found = self.result.targets[target]
        evidence, how = deciding_units(found), "Deleting it" if self._was_deleted(unit) else "An estimate"
        if len(evidence) > 1 and unit in evidence:
            return f"{how if found.measured[unit] else 'Nothing'} alone. It counts with the other evidence"
        return how

    def _repeat(self, target: int, unit: int) -> Repeat | None:
        repeats = self.display.settings.repeats
        return next((repeat for repeat in repeats if repeat.target == target and unit in repeat.units), None)

    def _was_deleted(self, unit: int) -> bool:
        is_auto = self.result.targets[0].found is not None
        return is_auto or self.result.method == "occlusion" or unit in self.display.settings.confirmed

    # Whether the sources say it.

    def _support(self, target: int) -> str:
        sentence = self._sentences[target]
        if sentence.supported is not None:
            return f"{self._decision(sentence)} Judged by {self.display.context.support_model}, which can be wrong."
        if sentence.kind in ("tool", "argument"):
            return f"A tool call claims nothing that a source could bear out. {self._decision(sentence)}".strip()
        why = (
            sentence.not_checked.rstrip(".") or "this result was saved before Heedmap asked whether the sources say it"
        )
        return f"{why[0].upper()}{why[1:]}. {RELIANCE_NOT_TRUTH}"

    def _decision(self, sentence: Sentence) -> str:
        """What decided its status, quoted."""
        if sentence.supported is None:
            return "" if sentence.appears_earlier is None else sentence.remark
        texts, most = self.display.texts, max(LONGEST_DECISION // (len(sentence.checked_against) or 1), LONGEST_QUOTED)
        quotes = [_quoted(texts[one.document].text[one.start : one.end], most) for one in sentence.checked_against]
        return _DECIDED_BY[sentence.status].format(" ".join(quotes)) if quotes else "There is no source to say it."


def _statement(lines: Sequence[Markup], tone: Tone) -> Markup:
    return Markup('<div class="hm-note hm-{} hm-statement" role="status">{}</div>').format(tone, Markup().join(lines))


def _listed(items: Iterable[object]) -> str:
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last


def _quoted(text: str, most: int = LONGEST_QUOTED) -> str:
    return f"“{one_line(text, most)}”"


def _rarer(nats: float) -> str:
    times = "over a million" if nats > math.log(1e6) else number(float(f"{math.exp(nats):.2g}"))
    return f"{times} times less likely ({number(nats)} nats)"
