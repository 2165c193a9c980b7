"""The entry in the registry for properties of molecules and other whole graphs."""

from heedmap.models.family import Family, Field, titled
from heedmap.models.tasks.graph.family import GRAPH, GRAPH_READING

WHOLE_GRAPH = Family(
    name="whole_graph",
    package=__package__,
    title="Molecules",
    purpose="Which atoms and bonds decided the property of a molecule, or of any whole graph?",
    icon="science",
    inputs=(
        Field(
            "smiles",
            "A molecule's SMILES string.",
            label="SMILES",
            example="CC(C)Cc1ccc(C(C)C(=O)O)cc1",
            aliases=("canonical smiles", "isomeric smiles", "smi", "mol", "molecule", "structure"),
        ),
        Field("graph", "A graph's file, or a TU-format folder.", names_file=True),
        Field("index", "Which graph of a set, counted from 0.", int),
        Field("over", "What gets a value.", choices=titled("nodes", "edges", "nodes_and_edges", "features")),
        *(GRAPH.fields[name] for name in ("undirected", "label", "against", "score", "baseline", "without")),
        *GRAPH_READING,
    ),
    bundled=("gat-solubility",),
    trainable=True,
)
