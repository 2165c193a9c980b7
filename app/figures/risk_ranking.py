"""Observations in clinical words, each beside a bar for its score."""

from collections.abc import Sequence

from markupsafe import Markup

from heedmap.app.figures.blocks import Html
from heedmap.app.figures.markup import number
from heedmap.app.figures.theme import Scale

_ROW = Markup(
    '<tr><td><bdi>{}</bdi></td><td class="hm-number">{}</td><td style="width: 30%; vertical-align: middle">'
    '<div style="height: .7rem; border-radius: 3px; min-width: 2px; width: {:.0f}%; background: {}"></div></td></tr>'
)
_TABLE = Markup(
    '<div class="hm-table"><table style="width: min(100%, 52rem)"><thead><tr><th>{}</th><th class="hm-number">{}</th>'
    "<td></td></tr></thead><tbody>{}</tbody></table></div>"
)


def ranked_list(title: str, score_title: str, rows: Sequence[tuple[str, float]], scale: Scale) -> Html:
    def row(text: str, value: float) -> Markup:
        colour = scale.colour(scale.limit if value >= 0 else -scale.limit, strongest=1)
        return _ROW.format(text, number(value, sign=scale.signed), 100 * abs(value) / scale.limit, colour)

    return Html(_TABLE.format(title, score_title, Markup().join(row(*one) for one in rows)))
