"""A class that a model gives at one place of a text: a word's tag, or the word behind a mask."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from torch import Tensor

from heedmap.attribution.inside.network import Choices
from heedmap.attribution.probe import Probe
from heedmap.attribution.problem import Outcome
from heedmap.models.encoded import Encoded, Readout
from heedmap.models.readouts import Classification, ClassReadout, Outputs


class PlaceReadout(Readout):
    """For an output shaped [batch, position, class]."""

    def __init__(self, outputs: Outputs, output: Tensor, place: int, label: object, against: object) -> None:
        self._outputs, self._place = outputs, place
        self._row = outputs.readout(output[:, place], label, against)
        self.targets = self._row.targets
        self.predicted = class_at(outputs, output, place)

    def score(self, output: Tensor) -> Tensor:
        return self._row.score(output[:, self._place])

    def outcomes(self, encoded: Encoded, keep: Tensor, probe: Probe | None) -> list[Outcome]:
        found = (class_at(self._outputs, row, self._place) for row in encoded.run_keeping(keep, probe).split(1))
        return [Outcome(str(new), new.index == self.predicted.index) for new in found]

    def choices(self, encoded: Encoded, target: int, probe: Probe) -> Choices:
        every_place = cast(ClassReadout, self._row).choices_in(encoded.run(encoded.inputs, probe)[0])
        return replace(every_place, place=self._place)

    def places(self, target: int) -> Sequence[int]:
        return (self._place,)


def class_at(outputs: Outputs, output: Tensor, place: int) -> Classification:
    """From a batch of one."""
    return cast(Classification, outputs.prediction(output[:, place]))
