"""The task on our own transformer."""

from torch import Tensor

from heedmap.models.data.pairs import MOST_CHARACTERS
from heedmap.models.embeddings.lexicon import Lexicon
from heedmap.models.networks.transformer.trained import SymbolModel
from heedmap.models.tasks.generate.symbol_writer import SymbolWriter
from heedmap.models.tasks.generate.task import Seq2SeqTask
from heedmap.models.tasks.generate.writer import Tokenised
from heedmap.models.text.units import require_text

BASELINES = {
    "blank": "a blank in place of every symbol",
    "mean": "the average symbol in place of every symbol",
}


class SymbolTask(Seq2SeqTask):
    def __init__(self, name: str, model: SymbolModel) -> None:
        super().__init__(name, SymbolWriter(model), BASELINES)
        self.model = model

    def lexicon(self) -> Lexicon:
        """The source side's embeddings."""
        network, symbols = self.model.network, self.model.source

        def read(text: str) -> Tokenised:
            return self.writer.read_source(require_text("text", text, MOST_CHARACTERS))

        def encode(text: str) -> list[tuple[str, int]]:
            found = read(text)
            return [(text[slice(*span)], token) for span, token in zip(found.spans, found.ids, strict=True) if span]

        def states(text: str) -> dict[str, Tensor]:
            vectors = self.writer.embed(read(text).ids, source=True)
            layers = enumerate(network.encoder_states(vectors), start=1)
            return {"Embedding": vectors[0]} | {f"Encoder layer {layer}": found[0] for layer, found in layers}

        table = network.get_parameter("tables.0.weight").detach()
        return Lexicon(symbols.vocabulary.tokens, table, symbols.padding, encode, states)
