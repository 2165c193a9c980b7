"""A result as a notebook cell's output."""

from markupsafe import Markup

from heedmap.app.figures.blocks import Chart
from heedmap.app.figures.markup import STYLE
from heedmap.app.report.document import blocks_markup, contains_chart, document
from heedmap.app.views.whole import summary
from heedmap.attribution.explanation import Explanation

ROOM_AROUND_CHARTS = 380


def notebook_html(result: Explanation) -> str:
    """Plain HTML where that is enough. Charts need scripts, so they go in a frame of their own."""
    blocks = summary(result)
    if not contains_chart(blocks):
        page = Markup('<style>{}</style><div style="display: grid; gap: .8rem">{}</div>')
        return str(page.format(Markup(STYLE), blocks_markup(blocks)))
    height = ROOM_AROUND_CHARTS + sum(block.figure.layout.height for block in blocks if isinstance(block, Chart))
    frame = Markup(
        '<iframe title="Heedmap result" sandbox="allow-scripts allow-downloads" '
        'style="width: 100%; height: {}px; border: 0" srcdoc="{}"></iframe>'
    )
    return str(frame.format(height, document(result.model, [("", blocks)])))
