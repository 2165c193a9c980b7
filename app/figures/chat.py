"""A chat model's answer painted word by word, and its sources as documents or as a transcript."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from markupsafe import Markup, escape

from heedmap.app.figures.blocks import number
from heedmap.app.figures.text import outside
from heedmap.app.figures.theme import Scale, one_line
from heedmap.models.tasks.chat.schema import Sentence, Text

# In nats, and the same for every answer. A rare name's 30 nats would otherwise pale all the other words.
WORD_SCALE = Scale(10.0, signed=True)
STATUS_SIGNS = {"supported": "✓ ", "unsupported": "! ", "contradicted": "✗ ", "not checked": ""}
ROLE_NAMES = {
    "system": "System",
    "tools": "Tools' descriptions",
    "user": "User",
    "tool": "Tool results",
    "assistant": "Earlier answers",
    "reasoning": "Its own reasoning",
}
_SPEAKERS = {"call": "Assistant calls", "reasoning": "Assistant reasons", "description": "Description"}
_LONGEST_WHOLE, _SHORTEST_FOLDED = 2_000, 400  # characters: of all the sources, and of one stretch of them

Splice = tuple[int, int, Markup]  # where some characters start and end, and what stands in their place


@dataclass(frozen=True)
class Piece:
    """A unit, or a whole text, that may be folded away."""

    markup: Markup
    text: str
    is_wanted: bool


def spliced(text: str, splices: Iterable[Splice], start: int = 0, end: int | None = None) -> Markup:
    pieces = []
    for first, last, markup in splices:
        pieces += [text[start:first], markup]
        start = last
    return Markup().join([*pieces, text[start:end]])


def painted_words(text: str, sentence: Sentence) -> Markup:
    """One sentence of `text`. One that was stored with no words stays plain."""
    word = Markup('<span class="hm-word" style="background-color:{}" title="{} nats">{}</span>')
    words = [
        (one.start, one.end, word.format(WORD_SCALE.colour(one.reliance), number(one.reliance, sign=True), one.text))
        for one in sentence.words
    ]
    return spliced(text, words, sentence.start, sentence.end)


def status_tag(status: str, title: str = "") -> Markup:
    look = status.replace(" ", "-")
    return Markup('<span class="hm-tag hm-{}" title="{}">{}{}</span>').format(look, title, STATUS_SIGNS[status], status)


def plain_tag(text: str, look: str = "unsourced") -> Markup:
    return Markup('<span class="hm-tag hm-{}">{}</span>').format(look, text)


def answer_with_parts(text: str, sentences: Sequence[Sentence], parts: Sequence[Markup]) -> Markup:
    """The answer with each sentence's markup in its place. A call is drawn as one, however its template spells it."""
    has_calls = any(sentence.kind == "tool" for sentence in sentences)
    ends = [*(sentence.start for sentence in sentences[1:]), len(text)]
    width = max(len(sentence.name) for sentence in sentences)  # so that the values line up
    pieces = [] if has_calls else [text[: sentences[0].start]]
    for sentence, part, end in zip(sentences, parts, ends, strict=True):
        if sentence.kind in ("tool", "argument"):
            row = Markup('<div class="hm-call hm-{}" data-status="{}"><span>{}</span><div>{}</div></div>')
            name = "Calls" if sentence.kind == "tool" else sentence.name or "arguments"
            pieces.append(row.format(sentence.kind, sentence.status, name, part))
        else:  # the space after it goes when it is filtered out
            after = " " if has_calls else text[sentence.end : end]
            pieces.append(Markup('<span data-status="{}">{}{}</span>').format(sentence.status, part, after))
    answer = Markup('<div class="hm-cited" dir="auto" style="--name: {}">{}</div>').format(width, Markup().join(pieces))
    return answer + (folded("As the model spells it", text) if has_calls else "")


def folded(title: str, text: str, note: str = "") -> Markup:
    return Markup(
        '<details class="hm-more"><summary>{}</summary><div class="hm-text" dir="auto">{}</div>{}</details>'
    ).format(title, text, note)


def filtered(title: str, content: Markup, statuses: Sequence[str]) -> Markup:
    """Under a count of each status, whose click hides the `data-status` of all others. That takes no script."""
    counts = Counter(statuses)
    choice = Markup('<label><input type="radio" name="status" value="{}"{}>{} {}</label>')
    choices = [choice.format("all", " checked", "All", len(statuses))]
    choices += [choice.format(one, "", status_tag(one), counts[one]) for one in STATUS_SIGNS if counts[one]]
    form = Markup('<form class="hm-filter" aria-label="Show only">{}</form>').format(Markup().join(choices))
    return Markup('<div class="hm-filtered"><div class="hm-bar">{}{}</div>{}</div>').format(
        title, form if len(counts) > 1 else "", content
    )


def by_role(falls: Mapping[str, float], scale: Scale) -> Markup:
    chip = Markup('<span class="hm-role" style="background-color:{}">{} <b>{}</b></span>')
    chips = (
        chip.format(scale.colour(fall), ROLE_NAMES.get(role, role), number(round(fall, 1) or 0, sign=True))
        for role, fall in sorted(falls.items(), key=lambda item: -item[1])
    )
    return Markup('<div class="hm-roles"><span>Reliance by role, in nats</span>{}</div>').format(Markup().join(chips))


def transcript(
    texts: Sequence[Text], titles: Sequence[str], units: Sequence[Sequence[Splice]], wanted: Collection[tuple[int, int]]
) -> Markup:
    """The texts in the order in which they were said, each with its `units`.

    Long ones are folded, but for the units whose text and start are `wanted`, the user's last message, and what is
    next to those.
    """
    is_long = sum(len(one.text) for one in texts) > _LONGEST_WHOLE
    asked = [at for at, one in enumerate(texts) if one.role == "user"][-1:]
    turns = []
    for at in sorted(range(len(texts)), key=lambda at: texts[at].order):
        text, own = texts[at].text, sorted(units[at])
        if texts[at].role and not text.strip():
            continue
        edges = [0, *(start for start, _, _ in own[1:]), len(text)]
        pieces = [
            Piece(
                _faint(text[start:first]) + unit + _faint(text[last:end]),
                text[start:end],
                not is_long or (at, first) in wanted,
            )
            for (first, last, unit), start, end in zip(own, edges, edges[1:], strict=False)
        ] or [Piece(_faint(text), text, not is_long)]
        markup = _turn(texts[at], titles[at], _with_folds(pieces, "characters"))
        turns.append(Piece(markup, text, at in asked or any(piece.is_wanted for piece in pieces)))
    return _with_folds(turns, "texts")


def _faint(text: str) -> Markup:
    """What belongs to no unit, so that it is not taken for one with no effect."""
    return outside(text) if text.strip() else escape(text)


def _turn(source: Text, title: str, content: Markup) -> Markup:
    is_code = source.kind == "call" or (source.role == "tool" and source.text.lstrip().startswith(("{", "[")))
    text = Markup('<div class="hm-text{}" dir="auto">{}</div>').format(" hm-code" * is_code, content)
    if not source.role:
        return Markup('<div class="hm-label">{}</div>{}').format(title, text)
    speaker = _SPEAKERS.get(source.kind) or ("Tool result" if source.role == "tool" else source.role.capitalize())
    place = title if source.message is None else f"Message {source.message + 1}"
    return Markup('<div class="hm-turn" data-role="{}"><div><b>{}</b> <small>{}</small></div>{}</div>').format(
        source.role, speaker, place, text
    )


def _with_folds(pieces: Sequence[Piece], counted: str) -> Markup:
    near = {at + step for at, piece in enumerate(pieces) if piece.is_wanted for step in (-1, 0, 1)}
    shown = []
    for is_near, run in groupby(range(len(pieces)), near.__contains__):
        own = [pieces[at] for at in run]
        markup, text = Markup().join(piece.markup for piece in own), "".join(piece.text for piece in own)
        if not is_near and len(text) >= _SHORTEST_FOLDED:
            count = len(text) if counted == "characters" else len(own)
            title = f"{count:,} {counted if count > 1 else counted[:-1]}, not cited: {one_line(text[:200], 70)}"
            fold = Markup('<details class="hm-fold"><summary>{}</summary><div>{}</div></details>')
            markup = fold.format(title, markup)
        shown.append(markup)
    return Markup().join(shown)
