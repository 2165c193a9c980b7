"""Which unit each part of a layer's output belongs to, for Captum's layer methods.

A shape cannot say that: a layer of 128 channels on a text of 128 tokens fits either way round. So each axis of the
right length is tested. Changing the input at one place must move the layer at that place more than at a distant one,
and no other axis may tell the two changes apart as well. Where the weights could have given the axis its length, as
they do to channels, that must hold by a margin that luck does not give.
"""

import difflib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from heedmap.attribution.errors import InputError
from heedmap.attribution.problem import InputForm, Problem

_PAIRS_TESTED = 6
_CLEARLY_MORE = 1.1
_BEYOND_LUCK = 1e3  # the odds of all pairs together, of which each must give its share
_ROUNDING = 1e-4  # of the largest move
_INSTEAD = "Choose another layer, or a method that takes none"

_Read = Callable[[Sequence[Tensor]], Tensor]  # a batch of each input -> the layer's values
_Pair = Mapping[int, Tensor]  # for each of two places, how far the layer's values move when the input changes there


@dataclass(frozen=True, eq=False)
class Places:
    """Where the units are in a tensor that Captum returns. A place is an index along its `axes`, flattened."""

    units: Tensor  # [place]: the unit's index, or -1
    positions: Tensor | None = None  # [place]: the input's position, where each place is one
    axes: tuple[int, ...] = (1,)
    shape: Sequence[int] = ()  # of one row of a layer's output, with its batch axis
    shares: Tensor | None = None  # [place, cell], where the axes are a grid with other cells than the image's patches
    mixes: bool = False  # a place also holds what came from others

    def arranged(self, values: Tensor) -> Tensor:
        """[row, ...] -> [row, place, width]"""
        front = values.movedim(self.axes, tuple(range(1, len(self.axes) + 1))).flatten(1, len(self.axes))
        vectors = front.unsqueeze(-1).flatten(2)
        return vectors if self.shares is None else self.shares.to(vectors) @ vectors

    def feature_mask(self) -> Tensor:
        """Shaped like the layer's output, with one number for each unit, and one more for what belongs to none."""
        if self.shares is not None:
            raise InputError(
                f"This layer's cells are not the image's patches, so no patch can be ablated in it. {_INSTEAD}."
            )
        sizes = [size if axis in self.axes else 1 for axis, size in enumerate(self.shape)]
        return self.units.unique(return_inverse=True)[1].reshape(sizes).expand(*self.shape)


def places_in(problem: Problem, layer: nn.Module, *, at_input: bool) -> Places:
    """Where the units are in a layer. It must run once in a pass, with a place for each position or each unit."""

    def read(inputs: Sequence[Tensor]) -> Tensor:
        return _activation(problem, layer, inputs, at_input=at_input)

    real = read(problem.inputs)
    if len(real) != 1 or len(twice := read([torch.cat([x, x]) for x in problem.inputs])) != 2:
        raise InputError(
            f"This layer's values are shaped {list(real.shape)}, and Captum needs the batch first. {_INSTEAD}."
        )
    for places in _candidates(problem, real.shape):
        pairs = _moves(problem, places, read, twice)
        if _is_proven(problem, places, pairs):
            reached = (places.arranged(moved).norm(dim=-1) for pair in pairs for moved in pair.values())
            return replace(places, mixes=any((one > _ROUNDING * one.max()).sum() > 1 for one in reached))
    raise InputError(
        f"This layer's values are shaped {list(real.shape)}, and no axis of them is shown to follow the input's "
        f"{len(problem.units):,} {problem.layout.nouns}, so they cannot be mapped to units. {_INSTEAD}."
    )


def layer_of(network: nn.Module | None, layer: object) -> nn.Module:
    """A layer of the network, from the module itself or its dotted name."""
    if network is None:
        raise InputError("Layer methods need the network, and this problem has only a score.")
    modules = dict(network.named_modules(remove_duplicate=False))
    if isinstance(layer, nn.Module) and not any(module is layer for module in modules.values()):
        raise InputError(
            f"This {type(layer).__name__} is not a part of the model's network. Take it from model.network."
        )
    if isinstance(layer, str) and layer not in modules:
        near = ", ".join(difflib.get_close_matches(layer, modules, cutoff=0))
        raise InputError(
            f"The network has no layer {layer!r}. The nearest of model.network.named_modules() are: {near}."
        )
    if not isinstance(layer, str | nn.Module):
        raise InputError("layer must be one module of model.network, or its dotted name.")
    return modules[layer] if isinstance(layer, str) else layer


def require_spread(places: Places, values: Tensor) -> None:
    """Refuse `values` [place, target] that show only where the score is read, as on a recurrent network's last step."""
    if places.mixes and values.count_nonzero(dim=0).max() == 1:
        raise InputError(
            "All of the attribution falls on one place of this layer, which also holds what came from other places. "
            "That shows where the score is read, and not what it rests on. Choose an earlier layer, or a method that "
            "takes none."
        )


def with_layer_named(options: Mapping[str, Any], network: nn.Module | None) -> dict[str, Any]:
    """Options with any `layer` given by its name, which also finds it in a scrambled copy, a worker or a file."""
    layer = options.get("layer")
    names = (name for name, module in (network.named_modules() if network is not None else ()) if module is layer)
    return {**options, "layer": next(names, layer)} if isinstance(layer, nn.Module) else dict(options)


def size_of(x: Tensor) -> float:
    """The root mean square of its numbers, or 1 where that is no guide."""
    return (float(x.cpu().double().square().mean().sqrt()) if x.numel() else 0.0) or 1.0


def _activation(problem: Problem, layer: nn.Module, inputs: Sequence[Tensor], *, at_input: bool) -> Tensor:
    """A layer's output, or its input, on one pass."""
    calls = []

    def note(_layer: nn.Module, arguments: Any, output: Any) -> None:
        values = arguments if at_input else output
        parts = values if isinstance(values, tuple | list) else [values]
        is_plain = bool(parts) and all(isinstance(part, Tensor) for part in parts) and parts[0].is_floating_point()
        calls.append(parts[0].detach().clone() if is_plain else None)

    with layer.register_forward_hook(note):
        problem.score(*(x.detach().requires_grad_() for x in inputs))  # or PyTorch's fast path would skip layers
    if not calls:
        advice = (
            "Heedmap looks its vectors up beforehand, so the same method without Layer in its name explains them"
            if isinstance(layer, nn.Embedding)
            else f"The network skips it, or uses only its weights. {_INSTEAD}"
        )
        raise InputError(f"This layer is not called when the score is computed. {advice}.")
    if len(calls) > 1 and len(inputs[0]) > 1:
        raise InputError(
            "On this input the network is run one row at a time, so its layers cannot be mapped to a batch of "
            "Captum's. Choose a method that takes no layer."
        )
    if len(calls) > 1:
        raise InputError(
            f"This layer is called {len(calls)} times in one pass, and Captum gives wrong values for a layer that is "
            f"called more than once. {_INSTEAD}."
        )
    if calls[0] is None:
        side = "input" if at_input else "output"
        raise InputError(f"Captum needs a layer's {side} to be float tensors alone, and this one's is not. {_INSTEAD}.")
    return calls[0]


def _candidates(problem: Problem, shape: Sequence[int]) -> Iterator[Places]:
    """The ways in which a layer of this shape could hold the units."""
    # With no axis left over for the width, they are features of the whole input. A convolution has a grid of places.
    choices = [(axis,) for axis in range(1, len(shape))] + [tuple(range(2, len(shape)))] if len(shape) > 2 else []
    for axes in dict.fromkeys(choices):
        for units, positions in _runs(problem):
            if len(units) == math.prod(shape[axis] for axis in axes):
                yield Places(units, positions, axes, shape)
    is_image = [len(form.shape) for form in problem.forms] == [4]
    if is_image and len(shape) == 4 and min(shape[2:]) > 1:
        shares = _shares_of_cells(problem.forms[0], shape[2:]).to(problem.device)
        yield Places(problem.unit_of, torch.arange(len(shares), device=problem.device), (2, 3), shape, shares)


def _shares_of_cells(image: InputForm, grid: Sequence[int]) -> Tensor:
    """[position, cell]: how much of each cell lies on each patch, when the grid is stretched over the image."""
    cells = torch.arange(1.0, math.prod(grid) + 1).reshape(1, 1, *grid)  # 0 is left for padding
    stretched = functional.interpolate(cells, size=[side or 1 for side in image.shape[2:]], mode="nearest-exact")
    by_patch = image.positions(stretched)[0].long()
    pixels = torch.zeros(len(by_patch), cells.numel() + 1).scatter_add_(1, by_patch, torch.ones(by_patch.shape))[:, 1:]
    return pixels / pixels.sum(dim=0).clamp(min=1)


def _runs(problem: Problem) -> Iterator[tuple[Tensor, Tensor | None]]:
    """What a layer may run over, as `Places` has it: the whole input, one of its tensors, or one kind of unit."""
    owners = problem.unit_of
    every = torch.arange(len(owners), device=owners.device)
    kinds = [unit.kind for unit in problem.units]
    of_kind = [
        torch.tensor([own == kind for own in kinds] + [False]).to(owners.device) for kind in dict.fromkeys(kinds)
    ]
    subsets = [every, *every.split(problem.lengths), *(every[is_kind[owners]] for is_kind in of_kind)]
    for positions in subsets:
        yield owners[positions], positions
    for positions in subsets:
        yield owners[positions][owners[positions] >= 0].unique(), None


def _moves(problem: Problem, places: Places, read: _Read, real: Tensor) -> list[_Pair]:
    """For pairs of places that lie far apart, how far the layer moves when the input is changed at each."""
    generator = torch.Generator().manual_seed(0)
    every = torch.arange(sum(problem.lengths), device=problem.device)

    def moved(place: int) -> Tensor:
        chosen = (
            problem.unit_of == places.units[place] if places.positions is None else every == places.positions[place]
        )
        inputs = [torch.cat([x, x]) for x in problem.inputs]
        for x, here in zip(inputs, chosen.split(problem.lengths), strict=True):
            noise = torch.randn(x[0, here].shape, generator=generator).to(x) * size_of(x) / 2
            x[:, here] += torch.stack([noise, -noise])  # both ways, since a ReLU may pass only one
        return (read(inputs) - real).cpu().double().norm(dim=0, keepdim=True)

    return [{place: moved(place) for place in pair} for pair in _far_apart(places)]


def _far_apart(places: Places) -> list[tuple[int, int]]:
    if places.shares is not None:  # the ends of each side of the grid, so that both of its axes are tested
        width = places.shape[3]
        corners = places.shares[:, [0, width - 1, -1, -width]].argmax(dim=0).tolist()
        return [(corners[at - 1], corners[at]) for at in range(len(corners))]
    owned = (places.units >= 0).nonzero().flatten().tolist()
    half = len(owned) // 2
    return [(owned[at], owned[at + half]) for at in range(0, half, max(math.ceil(half / _PAIRS_TESTED), 1))]


def _is_proven(problem: Problem, places: Places, pairs: Sequence[_Pair]) -> bool:
    """Whether every change shows most at its own place, more clearly than on another axis or than luck would give."""
    others = [axis for axis, size in enumerate(places.shape) if size > 1 and axis not in places.axes]
    leads = []
    for pair in pairs:
        if not all(moved.any() for moved in pair.values()):  # padding moves nothing
            continue
        own = _odds([[places.arranged(moved)[0, place] for place in pair] for moved in pair.values()])
        rivals = [_odds([moved.chunk(2, dim=axis) for moved in pair.values()]) for axis in others]
        leads.append(own / max([1.0, *rivals, *(1 / rival for rival in rivals)]))
    # The weights make the channels and features, so an axis of any other length has it from the input.
    sizes = {size for weight in problem.network.parameters() for size in weight.shape} if problem.network else set()
    may_be_channels = places.shares is not None or not sizes.isdisjoint({len(places.units), math.prod(places.shape)})
    if not leads:
        is_only_unit = int((places.units >= 0).sum()) == len(problem.units) == 1
        return is_only_unit and (len(places.units) == 1 or not may_be_channels)
    return min(leads) > (_BEYOND_LUCK ** (1 / len(leads)) if may_be_channels else _CLEARLY_MORE)


def _odds(moves: Sequence[Sequence[Tensor]]) -> float:
    """Of two changes and two parts of a layer: how much more each change moves its own part than the other's.

    It is a ratio of products, so that neither a strong change nor a sensitive part can decide it alone.
    """
    sizes = torch.tensor([[float(part.norm()) for part in parts] for parts in moves], dtype=torch.float64)
    sizes = sizes.maximum(_ROUNDING * sizes.amax(dim=1, keepdim=True)).clamp(min=1e-100)
    return float(sizes[0, 0] * sizes[1, 1] / (sizes[0, 1] * sizes[1, 0]))
