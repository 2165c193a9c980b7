"""Link prediction's entry in the registry."""

from heedmap.models.family import Family, Field
from heedmap.models.tasks.graph.family import GRAPH

LINK = Family(
    name="link",
    package=__package__,
    title="Links",
    purpose="Which neighbours and edges decided that two nodes belong together?",
    icon="link",
    inputs=(
        Field("link", "The two nodes' ids, with a comma between them.", label="Link", aliases=("pair", "edge")),
        Field("first_node", "Or one end of the link, as in a table of edges.", aliases=("source", "from", "src")),
        Field("second_node", "Its other end.", aliases=("target", "to", "dst")),
        *(field for field in GRAPH.inputs if field.name != "node"),
    ),
    bundled=("gat-miserables-links", "gat-cora-links"),
    trainable=True,
)
