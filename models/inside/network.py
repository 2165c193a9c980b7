"""An encoded input and its readout, as patching and the lens see them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from torch import Tensor

from heedmap.attribution.inside.network import Choices
from heedmap.attribution.maps import AttentionMaps
from heedmap.attribution.probe import ATTENTION, Probe, Site
from heedmap.models.encoded import FirstPass, Readout


@dataclass(frozen=True, eq=False)
class EncodedInside:
    """Layers and positions take their names from the attention maps."""

    first: FirstPass[Any]
    readout: Readout
    inputs: Sequence[Tensor] = ()  # in place of the encoded input's own

    @property
    def positions(self) -> dict[str, Any]:
        return {stack: maps.key.labels for stack, maps in self._records.items()}

    @property
    def lens_from(self) -> int:
        return int(self.first.encoded.lens_from)

    def keeping(self, keep: Tensor) -> "EncodedInside":
        return replace(self, inputs=self.first.encoded.inputs_keeping(keep))

    def run(self, rows: int, probe: Probe) -> Tensor:
        encoded = self.first.encoded
        return encoded.run([x.expand(rows, *x.shape[1:]) for x in self.inputs or encoded.inputs], probe)

    def score(self, output: Tensor) -> Tensor:
        return self.readout.score(output)

    def choices(self, target: int, probe: Probe) -> Choices | None:
        return self.readout.choices(self.first.encoded, target, probe)

    def layer_name(self, site: Site) -> str:
        """A hybrid model's layer may have no map. Among several stacks, the name says which."""
        if (maps := self._records.get(site.stack)) is None:
            return site.stack
        has_map = site._replace(kind=ATTENTION) in self.first.maps
        layer = maps.layers[self.map_number(site)] if has_map else f"Layer {site.layer + 1}"
        if len(self._records) == 1 or layer == site.stack:
            return layer
        return f"{site.stack.removesuffix(' self-attention')}, {layer[0].lower()}{layer[1:]}"

    def map_number(self, site: Site) -> int:
        return sum(other.stack == site.stack and other.layer < site.layer for other in self.first.maps)

    @cached_property
    def _records(self) -> dict[str, AttentionMaps]:
        maps = {site: weights[0].detach().cpu() for site, weights in self.first.maps.items()}
        records = self.first.encoded.wiring.records(maps)
        return {record.name: record for record in records if isinstance(record, AttentionMaps)}
