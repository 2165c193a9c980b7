"""The part of a result that a figure shows."""

from heedmap.app.figures.blocks import Block, HeadView
from heedmap.app.views.base import view_of
from heedmap.app.views.inside import inside_section
from heedmap.app.views.whole import every_attention, summary
from heedmap.attribution.errors import InputError, require_whole
from heedmap.attribution.explanation import Explanation, HeadChoice
from heedmap.attribution.maps import AttentionMaps, AttentionRecord


def figure_blocks(result: Explanation, view: str, target: int, heads: HeadChoice, level: str) -> list[Block]:
    if view == "evidence":
        return summary(result, target, level)
    if view == "attention":
        blocks = _attention(result, heads, target)
    else:
        blocks = inside_section(result, target) if view == "inside" else view_of(result.task).details(result, target)
    if not blocks:
        raise InputError(f"This result has no {view} to draw. Export its evidence instead.")
    return blocks


def _attention(result: Explanation, heads: HeadChoice, target: int) -> list[Block]:
    if not heads or not result.attention:
        return [block for block in every_attention(result, (), target=target) if not isinstance(block, HeadView)]
    return [block for head in heads for block in view_of(result.task).head(result, *_located(result, head))]


def _located(result: Explanation, chosen: object) -> tuple[AttentionRecord, int, int]:
    records = {record.name: record for record in result.attention}
    if not isinstance(chosen, tuple | list) or len(chosen) != 3 or chosen[0] not in list(records):
        names = ", ".join(map(repr, records))
        raise InputError(f"Each of heads= is (maps, layer, head), not {chosen!r}. This result's maps are {names}.")
    name, layer, head = chosen
    record = records[name]
    layers, heads = record.shape
    require_whole(f"A layer of {name!r}", layer, 0, layers - 1)
    require_whole(f"A head of {name!r}", head, 0, heads - 1)
    if isinstance(record, AttentionMaps) and (layer, head) not in record.heads:
        kept = ", ".join(repr((name, *place)) for place in record.heads)
        raise InputError(f"To stay small, this saved result keeps in full only {kept}. Export it again with heads=.")
    return record, layer, head
