"""QANet as a task."""

from collections.abc import Sequence

import torch
from torch import Tensor

from heedmap.models.embeddings.lexicon import Lexicon
from heedmap.models.networks.qanet.network import QANet
from heedmap.models.tasks.qa.qanet_reader import QANetReader
from heedmap.models.tasks.qa.task import QATask


class QANetTask(QATask):
    baselines = QANetReader.baselines

    def __init__(self, name: str, network: QANet, vocabulary: Sequence[str]) -> None:
        self._qanet = QANetReader(network, vocabulary)
        super().__init__(name, self._qanet)

    def lexicon(self) -> Lexicon:
        network, splitter = self._qanet.network, self._qanet.splitter

        def encode(text: str) -> list[tuple[str, int]]:
            pieces = splitter.split(text)
            found = zip(pieces.offsets.tolist(), pieces.codes[:, 0].tolist(), strict=True)
            return [(text[start:end], index) for (start, end), index in found]

        def states(text: str) -> dict[str, Tensor]:
            """As far as the text is read alone: with no question, no word matches anything."""
            vectors = network.embed(splitter.split(text).codes[None].to(self.device))
            keep = torch.ones_like(vectors[..., 0], dtype=torch.bool)
            mixed = network.mix(vectors, torch.zeros_like(vectors[:, :1]), keep, keep[:, :1])
            words = vectors[0, :, : network.config.word_width]
            return {"Embedding": words, "Highway": mixed[0], "Embedding encoder": network.encode(mixed, keep)[0]}

        return Lexicon(splitter.vocabulary, network.words.weight.detach(), 0, encode, states)
