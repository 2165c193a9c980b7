"""Networks that look their features up in `nn.Embedding` tables, such as atoms' types or users' ids.

A code has no zero, and no gradient reaches it. So each feature comes with a share, from 0 for blank to 1 for as it is,
by which the vector that it looks up is multiplied. A feature that is no code is multiplied by its share itself.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from heedmap.attribution.errors import InputError
from heedmap.models.backbones.pyg.replica import replica


@dataclass(frozen=True, eq=False)
class Lookup:
    """One call of a table on the nodes' codes."""

    reads: Tensor  # [feature, ...]: whether that feature decides the code at that place in a node's row
    rows: int  # of the table


@dataclass(frozen=True, eq=False)
class Codes:
    """How a network takes `x`, and what it looks up."""

    is_flat: bool = False  # as [node], and not [node, 1]
    are_integers: bool = False  # it cannot run on floats
    lookups: Mapping[int, Lookup] = field(default_factory=dict)  # by their places among all calls of its tables

    @property
    def features(self) -> Tensor:
        """[feature]: whether it is a code."""
        reads = [lookup.reads.reshape(len(lookup.reads), -1) for lookup in self.lookups.values()]
        return torch.cat(reads, dim=1).any(dim=1)

    def arranged(self, x: Tensor) -> Tensor:
        x = x.round().long() if self.are_integers else x
        return x[:, 0] if self.is_flat else x


class UnknownCode(InputError):
    """A table has no row for it, however the network is called."""


class TakesCodes(nn.Module):
    """Its `x` is [node, 2 * feature]: the features, and then their shares."""

    def __init__(self, network: nn.Module, codes: Codes) -> None:
        super().__init__()
        self.network, self.codes = network, codes

    def forward(self, x: Tensor, edge_index: Tensor, **named: Tensor) -> Any:
        (features, shares), network, calls = x.chunk(2, dim=1), replica(self.network), count()

        def scale(table: nn.Module, inputs: tuple[Tensor, ...], vectors: Tensor) -> Tensor:
            if (lookup := self.codes.lookups.get(next(calls))) is None:
                return vectors
            reads = lookup.reads.reshape(len(lookup.reads), -1).to(shares.device)
            factors = torch.where(reads, shares[..., None], 1).prod(dim=1)  # [node, place]
            shape = (len(x), *lookup.reads.shape[1:])  # also where `x.squeeze()` has lost a lone node's axis
            return vectors.reshape(*shape, -1) * factors.reshape(*shape, 1)

        for table in embedding_tables(network):
            table.register_forward_pre_hook(_as_indices)
            table.register_forward_hook(scale)
        features = torch.where(self.codes.features.to(x.device), features.detach(), features * shares)
        return network(self.codes.arranged(features), edge_index, **named)


def embedding_tables(network: nn.Module) -> list[nn.Embedding]:
    return [module for module in network.modules() if isinstance(module, nn.Embedding)]


def find_codes(network: nn.Module, codes: Codes, x: Tensor, *others: Tensor, **named: Tensor) -> Codes:
    """`codes` with its look-ups: the calls that have a row for each node, and that change when a feature does."""

    def run(x: Tensor) -> tuple[list[tuple[Tensor, int]], Any]:
        twin, calls = replica(network), []

        def record(table: nn.Embedding, inputs: tuple[Tensor, ...]) -> Tensor:
            calls.append((inputs[0].round().long(), table.num_embeddings))
            return calls[-1][0].clamp(0, table.num_embeddings - 1)

        for table in embedding_tables(twin):
            table.register_forward_pre_hook(record)
        return calls, twin(codes.arranged(x), *others, **named)

    calls, output = run(x)
    changed = [run(torch.where(is_changed, x == 0, x)) for is_changed in torch.eye(x.shape[1], device=x.device).bool()]
    lookups = {}
    for place, (indices, rows) in enumerate(calls):
        reads = torch.stack([(other[place][0] != indices).any(dim=0) for other, _ in changed]).cpu()
        if reads.any() and indices.shape[:1] == (len(x),):
            lookups[place] = Lookup(reads, rows)
    if not lookups:
        raise InputError("no embedding table reads x")
    codes = replace(codes, lookups=lookups)
    others_matter = (
        not is_code and not output.equal(new) for is_code, (_, new) in zip(codes.features, changed, strict=True)
    )
    if codes.are_integers and any(others_matter):
        raise InputError("it needs whole numbers in a feature that no embedding table reads")
    return codes


def _as_indices(table: nn.Embedding, inputs: tuple[Tensor, ...]) -> Tensor:
    indices = inputs[0].round().long()
    if (outside := inputs[0][(indices != inputs[0]) | (indices < 0) | (indices >= table.num_embeddings)]).numel():
        code = outside[0].item()
        raise UnknownCode(
            f"The network looks up the code {code:g}, but its table has codes from 0 to {table.num_embeddings - 1}."
        )
    return indices
