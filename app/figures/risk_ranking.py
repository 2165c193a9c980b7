"""Variables in order of their scores, each with a bar, and with its observations beneath it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from heedmap.app.figures.blocks import Html
from heedmap.app.figures.marks import Mark, strongest, total
from heedmap.app.figures.theme import Scale

MOST_OBSERVATIONS = 3  # under one variable

_BAR = Markup(
    '<td class="hm-number" style="{style}">{score}</td><td style="width: 26%; vertical-align: middle; {style}"><div '
    'style="height: {height}rem; border-radius: 3px; min-width: 2px; width: {width:.0f}%; background: {colour}">'
    "</div></td>"
)
_VARIABLE = Markup('<tr><td style="{style}"><b><bdi>{title}</bdi></b> {detail}</td>{bar}</tr>')
_OBSERVATION = Markup('<tr><td style="padding-left: 1.2rem; {style}">{text}</td>{bar}</tr>')
_TABLE = Markup(
    '<div class="hm-table"><table style="width: min(100%, 52rem)"><thead><tr><th>{}</th><th class="hm-number">{}</th>'
    "<td></td></tr></thead>{}</table></div>"
)
_LEADING = "border-bottom: 0; border-top: 1px solid rgba(128, 128, 128, .25)"
_BENEATH = "border: 0; padding-top: 0; padding-bottom: .25rem; font-size: .85rem; opacity: .8"


class Ranked(NamedTuple):
    title: str
    score: Mark
    observations: Sequence[tuple[str, Mark]]  # in words, and its score; the strongest first


def ranked_list(title: str, score_title: str, variables: Sequence[Ranked], scale: Scale) -> Html:
    def bar(mark: Mark, height: float, style: str) -> Markup:
        colour = scale.colour(np.sign(mark.value) * scale.limit, strongest=1)
        width = 100 * scale.share(mark.value)
        return _BAR.format(score=mark.text(scale.signed), height=height, width=width, colour=colour, style=style)

    def named(text: str, mark: Mark) -> Markup:
        return Markup('<bdi class="hm-mark{}">{}</bdi>').format(mark.classes, text)

    def rows(variable: Ranked) -> Markup:
        is_single = len(variable.observations) == 1
        detail = named(*variable.observations[0]) if is_single else ""
        lines = [
            _VARIABLE.format(
                title=variable.title, detail=detail, bar=bar(variable.score, 0.7, _LEADING), style=_LEADING
            )
        ]
        for text, mark in [] if is_single else _shortened(variable.observations):
            lines.append(_OBSERVATION.format(text=named(text, mark), bar=bar(mark, 0.3, _BENEATH), style=_BENEATH))
        return Markup("<tbody>{}</tbody>").format(Markup().join(lines))

    return Html(_TABLE.format(title, score_title, Markup().join(map(rows, variables))))


def _shortened(observations: Sequence[tuple[str, Mark]]) -> Sequence[tuple[str, Mark]]:
    """The weaker ones share a row, so that the rows still add up to the variable's score."""
    if len(observations) <= MOST_OBSERVATIONS:
        return observations
    shown = strongest([mark for _, mark in observations], MOST_OBSERVATIONS - 1)
    rest = [mark for at, (_, mark) in enumerate(observations) if at not in shown]
    return [*(observations[at] for at in shown), *([(f"{len(rest):,} more", total(rest))] if rest else [])]
