"""The results of patching and of the lens that go with an explanation."""

from dataclasses import replace

from heedmap.app.figures.blocks import Block, Heading, Note
from heedmap.app.views.base import view_of
from heedmap.attribution.explanation import Explanation


def with_inside(result: Explanation, inner: list[Explanation]) -> Explanation:
    saved = {"inside": [one.to_dict() for one in inner]} if inner else {}
    return replace(result, experiments={**result.experiments, **saved})


def inner_results(result: Explanation) -> list[Explanation]:
    return list(map(Explanation.from_dict, result.experiments.get("inside", ())))


def inner_blocks(inner: Explanation, target: int = 0) -> list[Block]:
    view, own = view_of(inner.task), min(target, len(inner.targets) - 1)  # a lens has only the target that it read
    cautions = [Note(warning, "warning") for warning in inner.warnings]
    return [*cautions, *view.evidence(inner, own), *view.details(inner, own)]


def inside_section(result: Explanation, target: int) -> list[Block]:
    blocks: list[Block] = []
    for inner in inner_results(result):
        blocks += [Heading(f"Inside: {inner.method}"), *inner_blocks(inner, target)]
    return blocks
