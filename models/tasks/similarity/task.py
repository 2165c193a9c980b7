"""Which words make two texts alike."""

from dataclasses import replace

from heedmap.attribution.errors import require_choice
from heedmap.attribution.problem import Case, Problem
from heedmap.models.backbones.hugging_face.encoder import HubEncoder
from heedmap.models.backbones.hugging_face.whole_text import checked_texts, read_whole
from heedmap.models.build import build_problem
from heedmap.models.encoded import FirstPass
from heedmap.models.readouts import Regression
from heedmap.models.tasks.similarity.encoded import CosineReadout, EncodedPair
from heedmap.models.tasks.similarity.pooling import MODES, Pooling
from heedmap.models.tasks.similarity.vector import VectorReadout, vector_problem
from heedmap.models.text.encoded import EncodedText
from heedmap.models.text.task import TextTask

# To a model that was tuned on sentences, a mask is a strange word that moves the whole vector. Padding is near to none.
BASELINE = "pad"
ASSUMED = (
    "No sentence-transformers settings were found for this model, so its tokens' vectors were averaged. If it was "
    "trained with another pooling, choose that one."
)


class SimilarityTask(TextTask[Regression]):
    task = "similarity"
    backbone: HubEncoder

    def __init__(self, name: str, backbone: HubEncoder, pooling: Pooling) -> None:
        super().__init__(name, backbone)
        self.pooling = pooling
        self.baselines = {BASELINE: backbone.baselines[BASELINE], **backbone.baselines}

    def _predict(self, *, text: str, text_pair: str | None = None, pooling: str = "own") -> Regression:
        chosen, sides = self._pooling(pooling), self._sides(text, text_pair, "words", BASELINE)
        if text_pair is None:
            return VectorReadout(chosen, sides[0].run(sides[0].inputs)).predicted
        return CosineReadout(EncodedPair(sides, chosen).cosine).predicted

    def _problem(
        self,
        *,
        text: str,
        text_pair: str | None = None,
        pooling: str = "own",
        units: str = "words",
        baseline: str = BASELINE,
    ) -> Problem:
        chosen, sides = self._pooling(pooling), self._sides(text, text_pair, units, baseline)
        if text_pair is None:
            return vector_problem(sides[0], chosen)
        encoded = EncodedPair(sides, chosen)
        readout = CosineReadout(encoded.cosine)
        warnings = list(dict.fromkeys([*sides[0].warnings, *sides[1].warnings]))
        case = Case(
            inputs=encoded.texts,
            prediction=readout.predicted.to_dict(),
            settings={"pooling": " and ".join(chosen.modes), "units": units, "baseline": baseline},
            warnings=warnings if chosen.is_stated else [*warnings, ASSUMED],
        )
        return build_problem(FirstPass(encoded), readout, case)

    def _pooling(self, name: str) -> Pooling:
        require_choice("pooling", name, ["own", *MODES])
        return (
            self.pooling
            if name == "own"
            else replace(self.pooling, modes=[name] * len(self.pooling.modes), is_stated=True)
        )

    def _sides(self, text: str, text_pair: str | None, units: str, baseline: str) -> list[EncodedText]:
        return [
            EncodedText(self.backbone, read_whole(self.backbone, {kind: self.pooling.prepared(given)}), units, baseline)
            for kind, given in checked_texts(text, text_pair).items()
        ]
