"""Each training recipe on a few examples, from the name of a device. They have no `CASES`."""

from dataclasses import replace

import torch

from benchmarks.planted_shortcut import patients
from heedmap.models.core.settings import changed
from heedmap.models.data.files.source import Upload
from heedmap.models.data.graphs.sources import read_graph_set
from heedmap.models.data.pairs import Pair, Split
from heedmap.models.data.patients.reading import read_records
from heedmap.models.data.squad import parse_squad
from heedmap.models.networks.sizes import Sizes
from heedmap.models.training import settings
from heedmap.models.training.cohort import cohort_of
from heedmap.models.training.graph import GraphRecipe
from heedmap.models.training.link import LinkRecipe
from heedmap.models.training.qa import QANetRecipe
from heedmap.models.training.risk import RiskRecipe
from heedmap.models.training.seq2seq import TransformerRecipe
from heedmap.models.training.skipgram import SkipGramRecipe
from heedmap.models.training.whole_graph import WholeGraphRecipe
from tests.cases.classify import TEXT
from tests.models.graph.test_training import communities
from tests.models.qa.test_training import TINY, VOCABULARY, lookups

ON_GRAPHS = replace(settings.GRAPH_PRESETS["measurements"], epochs=2, heads=2, width=4)


def qa(device):
    own = changed(settings.QA_PRESETS["small"], TINY, {"epochs": "1", "dropout": "0.1"})
    return QANetRecipe(own, parse_squad(lookups(4)), VOCABULARY, torch.eye(len(VOCABULARY), 8), None, device)


def seq2seq(device):
    pairs = [Pair(word, word[::-1]) for word in TEXT.split()]
    sizes = Sizes(width=8, heads=2, encoder_layers=1, decoder_layers=1, feed_forward=8, dropout=0.1)
    own = replace(settings.SEQ2SEQ_PRESETS["pronouncer"], sizes=sizes, epochs=3, batch=4, output_split="characters")
    return TransformerRecipe(Split(pairs[:8], pairs[8:]), own, device)


def whole_graph(device):
    table = "smiles,size\n" + "".join(f"{'C' * size}{end},{size}\n" for size in range(1, 6) for end in "ONFS")
    own = settings.WholeGraphSettings(epochs=2, split="random")
    return WholeGraphRecipe(read_graph_set(Upload("molecules.csv", table.encode()), kind="values"), own, device)


def risk(preset):
    def recipe(device):
        cohort = cohort_of(read_records(patients(60, flawed=False, seed=0)), None, 48)
        return RiskRecipe(cohort, replace(settings.RISK_PRESETS[preset], width=4, epochs=2), device)

    return recipe


RECIPES = {
    "qa": qa,
    "seq2seq": seq2seq,
    "graph": lambda device: GraphRecipe(communities(), ON_GRAPHS, device),
    "link": lambda device: LinkRecipe(communities(), ON_GRAPHS, device),
    "whole-graph": whole_graph,
    **{preset: risk(preset) for preset in ("icu-risk", "icu-risk-attention", "reference")},
    "skip-gram": lambda device: SkipGramRecipe(f"{TEXT}\n" * 20, settings.SkipGramSettings(width=4, epochs=2), device),
}
