"""A class that a model gives at one place of a text: a word's tag, or the word behind a mask."""

from collections.abc import Sequence
from typing import cast

from torch import Tensor

from heedmap.attribution.probe import Probe
from heedmap.attribution.problem import Outcome
from heedmap.models.encoded import Encoded, Readout
from heedmap.models.readouts import Classification, Outputs


class PlaceReadout(Readout):
    """For an output shaped [batch, position, class]."""

    def __init__(self, outputs: Outputs, output: Tensor, place: int, label: object, against: object) -> None:
        self._outputs, self._place = outputs, place
        self._row = outputs.readout(output[:, place], label, against)
        self.targets, self.explains_prediction = self._row.targets, self._row.explains_prediction
        self.predicted = class_at(outputs, output, place)

    def score(self, output: Tensor) -> Tensor:
        return self._row.score(output[:, self._place])

    def outcomes(self, encoded: Encoded, keep: Tensor, probe: Probe | None) -> list[Outcome]:
        found = (class_at(self._outputs, row, self._place) for row in encoded.run_keeping(keep, probe).split(1))
        return [Outcome(str(new), new.index == self.predicted.index) for new in found]

    def places(self, target: int) -> Sequence[int]:
        return (self._place,)


def class_at(outputs: Outputs, output: Tensor, place: int) -> Classification:
    """From a batch of one."""
    return cast(Classification, outputs.prediction(output[:, place]))
