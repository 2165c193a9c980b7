"""What a link's result holds."""

from collections.abc import Sequence
from typing import ClassVar

from heedmap.models.tasks.graph.schema import Context, GraphDisplay, Inputs, Pair


class LinkInputs(Inputs):
    link: Pair


class LinkContext(Context):
    hidden: Sequence[Pair]  # the link's own edges in the graph, which the model was not shown


class LinkDisplay(GraphDisplay):
    centres: ClassVar[int | None] = 2
    inputs: LinkInputs
    context: LinkContext


DISPLAY = LinkDisplay
