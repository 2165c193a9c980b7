"""Node classification's entry in the registry."""

from heedmap.models.family import BASELINE, READING, Family, Field, titled

GRAPH_READING = (
    Field("directed", "Whether a file's edges go one way only.", bool),
    *READING,
    Field("header", "Whether an edge list's first row names its columns.", bool),
)
GRAPH = Family(
    name="graph",
    package=__package__,
    title="Graph attention",
    purpose="Which neighbours, edges and features decided a node's class?",
    icon="hub",
    inputs=(
        Field("node", "The node's id.", label="Node"),
        Field(
            "graph",
            "A file, a folder or a data set.",
            names_file=True,
            choices=titled("motifs", "cora", "citeseer", "miserables"),
        ),
        Field("over", "What gets a value.", choices=titled("edges", "nodes", "features"), label="Explain over"),
        Field("undirected", "Count the two directions of an edge as one unit.", bool),
        Field("label", "Explain this class instead of the predicted one.", label="Class"),
        Field("against", "Set it against this class, and not against all the others.", label="Against"),
        Field(
            "score", "Which score is explained.", choices=titled("log_odds", "logit", "log_probability", "probability")
        ),
        BASELINE,
        Field("without", "Edges to delete first, each as [source, target].", list),
        *GRAPH_READING,
    ),
    bundled=("gat-motifs", "gat-cora"),
    trainable=True,
)
