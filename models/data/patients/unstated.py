"""The unit of values that state none. What has been said decides; or else the numbers do, if they leave no doubt."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from heedmap.models.data.patients.record import Floats, Indices, Mask
from heedmap.models.data.patients.units import SAME, converted, unit_key
from heedmap.models.data.patients.variables import Plausible, Variable

MARGIN = 1.3  # a white count of 528 may be leukaemia that is off the model's scale, and not 528 per µL


class Choice(NamedTuple):
    units: list[str]
    chosen: Indices  # for each value
    is_unclear: Mask


class Unstated:
    """The values of one code that have no unit, set against each unit that they may be in. Masks are [unit, value].

    A value is *possible* in a unit if it converts to one in the variable's valid range, and *usual* if it lies in the
    narrower range of `plausible.csv`. Glucose 100 is possible in mmol/L, but nobody would think to ask.
    """

    def __init__(self, variable: Variable, values: Floats, stated: Collection[str] = ()) -> None:
        """`stated` are the units of the variable's other rows, which these may share however unusual that is."""
        own = variable.plausible or [Plausible(variable.unit, -np.inf, np.inf, ("SI", "US"))]
        listed = {variable.conversion_from(one.unit) for one in own}
        others = {variable.conversion_from(unit): unit for unit in sorted(stated, key=unit_key)}
        self._units = [*own, *(Plausible(unit, 0, -1, ()) for to, unit in others.items() if to not in listed)]
        self._values = values
        conversions = [variable.conversion_from(one.unit) or SAME for one in self._units]
        read = np.stack([converted(values, *conversion) for conversion in conversions])
        self._possible = (read >= variable.valid[0]) & (read <= variable.valid[1])
        self._usual = self._possible & np.stack([(values >= one.low) & (values <= one.high) for one in self._units])
        is_expected = np.array([not at or conversion in others for at, conversion in enumerate(conversions)])
        is_conceivable = (read >= variable.valid[0]) & (read <= variable.valid[1] * MARGIN)
        self._plausible = self._usual | (is_conceivable & is_expected[:, None])
        # Lactate 60 can only be in mg/dL, so the 8 beside it may be too.
        is_shown = self._plausible[:, self._plausible.sum(axis=0) == 1].any(axis=1)
        self._plausible |= self._possible & is_shown[:, None]
        self._real = self._plausible.any(axis=0)  # the others are errors in any unit, and show nothing

    def contradict(self, system: str) -> list[Plausible]:
        """If some values are impossible in `system`: the other units, if any, in which they all are usual."""
        if self._possible[self._in(system)][:, self._real].any(axis=0).all():
            return []
        return [one for one, usual in zip(self._units, self._usual, strict=True) if usual[self._real].all()]

    def within(self, system: str) -> Choice:
        """A system may have two units whose ranges do not meet, as FiO2 has in fractions and percentages."""
        index = (self._in(system)[:, None] * (1 + self._possible)).argmax(axis=0)
        return Choice([one.unit for one in self._units], index, np.zeros(len(index), dtype=bool))

    def choose(self, system: str = "") -> Choice:
        """The numbers overrule `system` only by contradicting it, as gases in mmHg do in many SI hospitals."""
        if system and not self.contradict(system):
            return self.within(system)
        is_unclear = self._plausible.sum(axis=0) > 1
        # Lactate 1.1 shows that the 12 after it is in mmol/L too. A 9 does not, being so near to mg/dL's range.
        is_near = [(self._values >= one.low / 2) & (self._values <= one.high * MARGIN) for one in self._units[1:]]
        if self._usual[0, self._real].all() and (self._real & ~is_unclear & ~np.any(is_near, axis=0)).any():
            is_unclear[:] = False
        return Choice([one.unit for one in self._units], self._plausible.argmax(axis=0), is_unclear)

    def plausible_units(self) -> list[str]:
        return [one.unit for one, fits in zip(self._units, self._plausible, strict=True) if fits.any()]

    def _in(self, system: str) -> Mask:
        return np.array([system in one.systems for one in self._units])
