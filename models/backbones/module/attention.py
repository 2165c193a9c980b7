"""A module's attention on one input: which softmaxes are attention, what they are over, and how they connect.

Nothing is taken from sizes alone, since a source and a target may be equally long. Instead all attention is switched
off, and one position is changed at a time. That change reaches only its own row and column of any map's logits, unless
something else mixes positions, and so it shows which query and which key that position is.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import psutil
import torch
from torch import Tensor

from heedmap.attribution.errors import InputError
from heedmap.attribution.maps import AttentionMaps, Axis
from heedmap.attribution.probe import ATTENTION, HEAD_OUTPUT, Maps, Probe, Site
from heedmap.attribution.problem import sum_by_owner
from heedmap.models.backbones.module.backbone import BoundModule, ModuleBackbone, require_unchanged
from heedmap.models.backbones.module.capture import Capture, Softmax
from heedmap.models.core.device import precise
from heedmap.models.core.encoded import ROLLOUT_METHODS
from heedmap.models.networks.layers import CROSS, DECODER, ENCODER
from heedmap.models.text.attention import TransformerAttention

_NOT_POSITIONS = "the keys of this network's attention cannot be matched to the positions of its input"
_NOT_ALONE = (
    "the wiring at {} is unknown: a position does not come to it alone along a residual path, as happens after a "
    "convolution, a recurrent layer or a layer with no residual path"
)
_NO_RESIDUAL = "the wiring is unknown, since no residual path goes round {}"
_NOT_A_CHAIN = (
    "the wiring is unknown: the attention is neither one stack of self-attention nor an encoder and a decoder"
)

_BYTES_A_WEIGHT = 72  # at the peak of `find_attention`, which holds the logits of several passes

_Changes = Mapping[int, Tensor]  # a position of one sequence -> how far each logit [query, key] moved when it changed
_Logits = Sequence[Tensor]  # of each softmax of one pass


@dataclass(frozen=True)
class _Alignment:
    """For each query and each key, its position, counted through all sequences, or -1."""

    queries: tuple[int, ...]
    keys: tuple[int, ...]
    is_exact: bool  # each holds its own position alone, as it does not after a convolution or a recurrent layer

    @property
    def has_keys(self) -> bool:
        return max(self.keys) >= 0

    @property
    def has_queries(self) -> bool:
        return max(self.queries) >= 0


@dataclass(frozen=True, eq=False)
class _Layer:
    """One attention call of a pass."""

    number: int  # among all the pass's softmaxes
    label: str  # its module's path
    shape: torch.Size  # of its weights, in the network's own layout
    axes: tuple[int, int]  # the query's and the key's in that shape, counted from its end
    alignment: _Alignment
    after: Collection[int]  # the numbers of the layers that it reads from
    read: Sequence[int]  # the queries that the output depends on
    site: Site = Site(ATTENTION, "", 0)  # noqa: RUF009

    def restored(self, by_head: Tensor) -> Tensor:
        """From [1, head, query, key] to the network's own layout."""
        moved = torch.empty(1, *self.shape, device="meta").movedim(self.axes, (-2, -1))
        return by_head.reshape(moved.shape).movedim((-2, -1), self.axes)[0].contiguous()


def no_room_for(weights: int, device: torch.device) -> str | None:
    """Why maps of so many weights cannot be made, if they cannot."""
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    if (needed := _BYTES_A_WEIGHT * weights) <= free:
        return None
    return (
        f"the attention maps of this input hold {weights:,} weights, for which Heedmap needs about "
        f"{needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. Half the length takes a quarter of that"
    )


@torch.enable_grad()
def find_attention(
    bound: BoundModule, inputs: Sequence[Tensor], sequences: Sequence[Axis], plain: Tensor
) -> "ModuleAttention | None":
    """A softmax is attention if its weights average something, and it is of a product or its keys are positions.

    `sequences` are the `inputs` as maps show them, and `plain` is the output that spelling attention out must keep.
    """
    leaves = [x.detach().requires_grad_() for x in inputs]
    capture = Capture(bound.backbone.network, lambda call: call.weights.requires_grad_())
    output = bound.read(bound.whole_output(leaves, capture))
    require_unchanged(bound, plain, output)
    if not (calls := [call for call in capture.calls if call.averages]):
        return None
    off = {call.number for call in calls if call.of_product}
    logits, output_without = _with_heads_off(bound, leaves, off)
    has_bypass = any(slope.ne(0).any() for slope in _slopes(output_without, leaves))
    del output_without  # and its graph, which holds every map again
    changed = _logits_after_changes(bound, inputs, off)
    paths = {module: path or bound.backbone.name for path, module in bound.backbone.network.named_modules()}
    layers: list[_Layer] = []
    for call, slope in zip(calls, _slopes(output, [call.weights for call in calls]), strict=True):
        axes, alignment = _axes(call, logits, changed, [x.shape[1] for x in inputs])
        if not (call.of_product or alignment.has_keys):
            continue  # a gate over experts or features
        if layers and len(inputs) == 1 and _is_cut_off(call, alignment, layers[-1]):
            axes, alignment = layers[-1].axes, replace(layers[-1].alignment, is_exact=False)
        upstream = _upstream(call.logits)
        after = {earlier.number for earlier in calls if earlier.weights.grad_fn in upstream}
        read = _by_head(slope, axes).ne(0).any(dim=(0, 1, 3)).nonzero().flatten().tolist()
        layers.append(_Layer(call.number, paths[call.module], call.weights.shape, axes, alignment, after, read))
    if not layers:
        return None
    widths = [1 if slot.is_tokens else slot.features for slot in bound.slots]
    return ModuleAttention(_named(layers), sequences, widths, has_bypass=has_bypass)


class ModuleAttention:
    """The attention layers that were found: how a probe reaches them, and how their maps add up for each position.

    Each position of a sequence covers its `widths` of the problem's positions, one for each feature. `has_bypass` says
    that with every head off, the input still reaches the output.
    """

    def __init__(
        self, layers: Sequence[_Layer], sequences: Sequence[Axis], widths: Sequence[int], *, has_bypass: bool
    ) -> None:
        self.layers, self._sequences = layers, sequences
        lengths = [len(sequence.labels) for sequence in sequences]
        self._spans = [range(*ends) for ends in pairwise(accumulate(lengths, initial=0))]
        self._widths = torch.tensor(widths).repeat_interleave(torch.tensor(lengths))  # [position]
        self._stacks = _stacks(layers)
        self.refusals = dict.fromkeys(ROLLOUT_METHODS, reason) if (reason := self._no_rollout(has_bypass)) else {}
        if not any(map(self._last_over, self._spans)):
            self.refusals["attention"] = _NOT_POSITIONS

    def capture(self, backbone: ModuleBackbone, probe: Probe, count: int, row: int) -> Capture:
        """For one of `count` rows that run singly. The probe's edits are made for the whole batch."""
        layers = {layer.number: layer for layer in self.layers}

        def probed(site: Site, value: Tensor) -> Tensor:
            if count == 1:
                return probe(site, value)
            assert probe.edits is not None  # values are recorded from one row at a time
            return probe(site, value.expand(count, *value.shape[1:]))[row : row + 1]

        def on_weights(call: Softmax) -> Tensor:
            if (layer := layers.get(call.number)) is None:
                return call.weights
            if call.weights.shape != layer.shape:
                raise InputError(f"{backbone.name} takes another route when changed, so its heads have no place.")
            return layer.restored(probed(layer.site, _by_head(call.weights, layer.axes))).to(call.weights.dtype)

        def on_output(call: Softmax, output: Tensor) -> Tensor:
            if (layer := layers.get(call.number)) is None or layer.axes != (-2, -1):
                return output
            by_head = output.reshape(1, -1, len(layer.alignment.queries), output.shape[-1])
            return probed(layer.site._replace(kind=HEAD_OUTPUT), by_head).reshape(output.shape).to(output.dtype)

        return Capture(backbone.network, on_weights, on_output)

    def direct(self, maps: Maps, places: Sequence[int]) -> Tensor:
        """For each sequence, from the last attention over it, at the queries that the output depends on."""
        total = next(iter(maps.values())).new_zeros(self._spans[-1].stop)
        for span in self._spans:
            for layer in (last := self._last_over(span)):
                weights = self._placed(maps[layer.site][list(layer.read)].mean(dim=0), layer.alignment.keys)
                total[span.start : span.stop] += weights[span.start : span.stop] / len(last)
        return self._by_cell(total)

    def rollout(self, maps: Maps, places: Sequence[int]) -> Tensor:
        merged = {
            Site(ATTENTION, stack, depth): torch.stack([maps[layer.site] for layer in heads]).mean(dim=0)
            for stack, depths in self._stacks.items()
            for depth, heads in enumerate(depths)
        }
        last = self.layers[-1]
        source = len(last.alignment.keys) if CROSS in self._stacks else 0
        flow = _SourceThenTop({}, 0).rollout(merged, last.read)
        return self._by_cell(self._placed(flow, (*last.alignment.keys[:source], *last.alignment.queries)))

    def records(self, maps: Maps) -> list[AttentionMaps]:
        records = []
        for stack in dict.fromkeys(layer.site.stack for layer in self.layers):
            layers = [layer for layer in self.layers if layer.site.stack == stack]
            query, key = self._axis(layers[0].alignment.queries, "Query"), self._axis(layers[0].alignment.keys, "Key")
            weights = [maps[layer.site].double().numpy() for layer in layers]
            records.append(AttentionMaps.of(stack, [layer.label for layer in layers], query, key, weights))
        return records

    def _no_rollout(self, has_bypass: bool) -> str | None:
        """Why rollout would be wrong, if it would."""
        for layer in self.layers:
            if not layer.alignment.is_exact:
                return _NOT_ALONE.format(layer.label) if layer.alignment.has_keys else _NOT_POSITIONS
        if not self._stacks:
            return _NOT_A_CHAIN
        last = self.layers[-1]
        # A class token holds no position, so nothing of the input could come round the last layer to it.
        reads_input = any(last.alignment.queries[query] >= 0 for query in last.read)
        return _NO_RESIDUAL.format(last.label) if reads_input and not has_bypass else None

    def _last_over(self, span: range) -> list[_Layer]:
        """The layers that attend over these positions, and that no other such layer reads from."""
        over = [layer for layer in self.layers if layer.read and any(key in span for key in layer.alignment.keys)]
        return [layer for layer in over if not any(layer.number in later.after for later in over)]

    def _placed(self, values: Tensor, positions: Sequence[int]) -> Tensor:
        return sum_by_owner(values, torch.tensor(positions), self._spans[-1].stop)

    def _by_cell(self, values: Tensor) -> Tensor:
        """A position's attention is shared evenly among its features."""
        widths = self._widths.to(values.device)
        return (values / widths).repeat_interleave(widths)

    def _axis(self, positions: Sequence[int], otherwise: str) -> Axis:
        """An entry that is no position of the input, such as a class token or a patch, goes by its number."""
        known = [
            (sequence.name, label, unit)
            for sequence in self._sequences
            for label, unit in zip(sequence.labels, sequence.units, strict=True)
        ]
        entries = [known[at] if at >= 0 else ("", f"<{index}>", -1) for index, at in enumerate(positions)]
        names, labels, units = zip(*entries, strict=True)
        return Axis(", ".join(filter(None, dict.fromkeys(names))) or otherwise, list(labels), list(units))


class _SourceThenTop(TransformerAttention):
    """A transformer's rollout, given for the source's positions and then for the top stack's."""

    def _by_position(self, top: Tensor, source: Tensor | None) -> Tensor:
        return top if source is None else torch.cat([source, top])


# What each softmax is over


def _with_heads_off(bound: BoundModule, inputs: Sequence[Tensor], off: Collection[int]) -> tuple[_Logits, Tensor]:
    """Each softmax's logits, and the output."""
    logits = []

    def switched_off(call: Softmax) -> Tensor:
        logits.append(call.logits.detach().clone())
        return torch.zeros_like(call.weights) if call.number in off else call.weights

    return logits, bound.read(bound.whole_output(inputs, Capture(bound.backbone.network, switched_off)))


def _logits_after_changes(
    bound: BoundModule, inputs: Sequence[Tensor], off: Collection[int]
) -> list[dict[int, _Logits]]:
    """For a few positions of each sequence. Gradients stay on, since PyTorch may round otherwise without them."""
    generator = torch.Generator().manual_seed(0)
    changed: list[dict[int, _Logits]] = [{} for _ in inputs]
    for index, x in enumerate(inputs):
        length = x.shape[1]
        nudge = torch.randn(x.shape[2], generator=generator).to(x) * (x.square().mean().sqrt().item() or 1)
        for position in sorted({0, length // 4, length // 2, length - 1}):
            leaves = [other.detach().clone() for other in inputs]
            leaves[index][0, position] += nudge
            changed[index][position] = _with_heads_off(bound, [leaf.requires_grad_() for leaf in leaves], off)[0]
    return changed


def _axes(
    call: Softmax, logits: _Logits, changed: Sequence[Mapping[int, _Logits]], lengths: Sequence[int]
) -> tuple[tuple[int, int], _Alignment]:
    """The query axis is the last that follows the input's positions, or else simply the last beside the key's."""

    def moved(after: _Logits, axes: tuple[int, int]) -> Tensor:
        both = [run[call.number] for run in (logits, after) if call.number < len(run)]
        is_alike = [one.shape for one in both] == [call.logits.shape] * 2
        change = (precise(both[0]) - both[1]).abs_().nan_to_num_(0, 0) if is_alike else 0 * call.weights.detach()
        return _by_head(change, axes).sum(dim=(0, 1)).cpu().double()

    shape, key = (1, *call.weights.shape), call.key_axis - call.weights.dim()
    queries = [axis for axis in range(-1, -len(shape) - 1, -1) if axis != key]
    found = []
    for query in (queries[0], *(axis for axis in queries[1:] if shape[axis] > 1)):
        changes = [{position: moved(after, (query, key)) for position, after in runs.items()} for runs in changed]
        found.append(((query, key), _aligned(changes, lengths, (shape[query], shape[key]))))
        if found[-1][1].has_queries:
            return found[-1]
    return found[0]


def _aligned(changes: Sequence[_Changes], lengths: Sequence[int], shape: Sequence[int]) -> _Alignment:
    """The positions behind a map's queries and keys, from each sequence's changes. `shape` is [query, key]."""
    held: list[list[list[int]]] = [[[] for _ in range(size)] for size in shape]  # by axis and entry: its positions
    is_exact = True
    for moved, length, start in zip(changes, lengths, accumulate(lengths, initial=0), strict=False):
        moved = {position: change for position, change in moved.items() if change.any()}
        if (offsets := _exact_offsets(moved)) is None:
            is_exact = False
            offsets = [0 if size == length and _follows(moved, axis) else None for axis, size in enumerate(shape)]
        for entries, offset in zip(held, offsets, strict=True):
            if offset is not None:
                for entry in range(max(offset, 0), min(offset + length, len(entries))):
                    entries[entry].append(start + entry - offset)
    # An entry that holds two sequences at once, as when they are added, is neither's.
    queries, keys = (tuple(own[0] if len(own) == 1 else -1 for own in entries) for entries in held)
    return _Alignment(queries, keys, is_exact and all(len(own) < 2 for entries in held for own in entries))


def _exact_offsets(changes: _Changes) -> list[int | None] | None:
    """How far along the queries and the keys a sequence starts, if each change stayed in one row and one column."""
    found: list[set[int]] = [set(), set()]
    for position, change in changes.items():
        moved = change > 0
        for axis in (0, 1):
            is_lone = moved.shape[1 - axis] == 1 and moved.sum() == 1
            is_line = moved.flatten() if is_lone else moved.sum(dim=1 - axis) > 1
            found[axis] |= {entry - position for entry in is_line.nonzero().flatten().tolist()}
    if any(len(offsets) > 1 for offsets in found):
        return None
    for position, change in changes.items():
        rows, columns = (
            [entry for entry in range(size) if entry - position not in offsets]
            for size, offsets in zip(change.shape, found, strict=True)
        )
        if change[rows][:, columns].any():
            return None
    return [min(offsets, default=None) for offsets in found]


def _follows(changes: _Changes, axis: int) -> bool:
    """Whether the change along an axis, though spread out, lies at the position changed and moves along with it."""
    if len(changes) < 2:
        return False
    centres = []
    for position, change in changes.items():
        profile = change.square().sum(dim=1 - axis)
        if profile[position] < profile.median():
            return False
        centres.append(float((profile * torch.arange(len(profile), device=profile.device)).sum() / profile.sum()))
    return centres[-1] - centres[0] > (max(changes) - min(changes)) / 8


def _is_cut_off(call: Softmax, alignment: _Alignment, before: _Layer) -> bool:
    """No change got past the self-attention before it, which has no residual path. Its positions carry over."""
    is_untouched = alignment.is_exact and not alignment.has_keys and not alignment.has_queries
    return is_untouched and before.shape == call.weights.shape and before.alignment.queries == before.alignment.keys


def _by_head(weights: Tensor, axes: tuple[int, int]) -> Tensor:
    """[1, head, query, key]. All axes but those two count as heads."""
    moved = weights[None].movedim(axes, (-2, -1))
    return moved.reshape(1, -1, *moved.shape[-2:])


# How the layers connect


def _slopes(output: Tensor, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Gradients of an uneven sum of the outputs, since probabilities have a fixed plain sum."""
    if not output.requires_grad:
        return [torch.zeros_like(tensor) for tensor in tensors]
    uneven = torch.linspace(1, 2, output.shape[1]).to(output)[None]
    return torch.autograd.grad(output, tensors, uneven, retain_graph=True, materialize_grads=True)


def _upstream(tensor: Tensor) -> set[Any]:
    """The steps of the autograd graph that lead to a tensor."""
    seen, pending = set(), [tensor.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return seen


def _named(layers: Sequence[_Layer]) -> list[_Layer]:
    """Layers make one stack if their paths differ only in numbers, and their maps have the same heads and axes."""
    stacks: dict[Any, list[_Layer]] = {}
    for layer in layers:
        pattern = re.sub(r"(?<![^.])\d+(?![^.])", "*", layer.label)
        stacks.setdefault((pattern, layer.shape, layer.alignment.queries, layer.alignment.keys), []).append(layer)
    named, stack_names = [], Counter[str]()
    for (pattern, *_), members in stacks.items():
        totals, turns = Counter(layer.label for layer in members), Counter[str]()
        name = pattern if len(totals) > 1 else members[0].label
        stack_names[name] += 1
        stack = name if stack_names[name] == 1 else f"{name} ({stack_names[name]})"
        for index, layer in enumerate(members):
            turns[layer.label] += 1
            label = layer.label if totals[layer.label] == 1 else f"{layer.label} (call {turns[layer.label]})"
            named.append(replace(layer, label=label, site=Site(ATTENTION, stack, index)))
    return sorted(named, key=lambda layer: layer.number)


def _stacks(layers: Sequence[_Layer]) -> dict[str, list[list[_Layer]]]:
    """The layers as a transformer's stacks, or nothing if they are connected in any other way.

    At each depth, a stack has the layers that work side by side as its heads.
    """
    top, source = layers[-1].alignment.queries, layers[-1].alignment.keys
    roles = {(source, source): ENCODER, (top, source): CROSS, (top, top): DECODER}
    stacks: dict[str, list[list[_Layer]]] = {role: [] for role in roles.values()}
    for layer in layers:
        role = roles.get((layer.alignment.queries, layer.alignment.keys))
        if role is None or not (layer.read and layer.alignment.has_keys and layer.alignment.has_queries):
            return {}
        if not stacks[role] or stacks[role][-1][-1].number in layer.after:
            stacks[role].append([])
        stacks[role][-1].append(layer)
    chains = [stacks[DECODER]]
    if CROSS in stacks:
        if not stacks[ENCODER] or len(stacks[CROSS]) != len(stacks[DECODER]):
            return {}
        chains = [[*stacks[ENCODER], stacks[CROSS][0]]]
        chains.append([heads for pair in zip(stacks[DECODER], stacks[CROSS], strict=True) for heads in pair])
    steps = [step for chain in chains for step in pairwise(chain)]
    is_chained = all(earlier.number in later.after for below, above in steps for earlier in below for later in above)
    return stacks if is_chained else {}
