"""Which tokens or numbers moved the output of a user's own module.

Tokens are attributed at their vectors, and are removed by deleting them where the network allows that. Numbers are
attributed as they are, by position, by feature or by cell.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, product, takewhile
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from heedmap.attribution.arguments import Argument
from heedmap.attribution.errors import InputError
from heedmap.attribution.maps import Axis
from heedmap.attribution.options import OPTIONS
from heedmap.attribution.probe import Probe
from heedmap.attribution.problem import Case, InputForm, Layout, Problem, rows_per_pass
from heedmap.attribution.units import Unit
from heedmap.models.backbones.base import DELETE, with_deletion
from heedmap.models.backbones.module.attention import ModuleAttention, find_attention, no_room_for
from heedmap.models.backbones.module.backbone import ModuleBackbone, Slot, batch_axis, parameters_of, tested
from heedmap.models.backbones.module.lookups import vectors_of
from heedmap.models.core.device import precise
from heedmap.models.core.encoded import ROLLOUT_METHODS, Encoded, build_problem
from heedmap.models.core.model import Model
from heedmap.models.core.readouts import Outputs
from heedmap.models.core.schema import ClassPrediction
from heedmap.models.tasks.module.call import Call, Deletion
from heedmap.models.tasks.module.schema import ModuleInputs
from heedmap.models.tasks.module.sequences import InputSequence, Reader

_STAND_IN = "zero"  # for gradients under deletion, and for an input that allows none
_MOST_KEPT, _LIKELIEST = 1_000, 20  # of more classes than the first, a result keeps only the second
_RESERVED = {*ModuleInputs.declared(), *OPTIONS}  # arguments of `forward` with these names go in `inputs=`
_MOST_ROWS = 64  # in one pass
_MOST_UNASKED = 2**22  # attention weights. Larger maps are made only on request
_ATTENTION_METHODS = ("attention", *ROLLOUT_METHODS)
_OVER_TIME = "attention is over positions, and says nothing of features. Explain over positions instead"
# What each baseline puts in place of tokens, and of numbers.
_BASELINES = {
    "zero": ("the zero vector in place of every token", "zero in place of every number"),
    "mean": ("the average vector in place of every token", "each feature's average over time in place of its numbers"),
    "pad": ("the padding token's vector in place of every token", "zero in place of every number"),
}


class ModuleModel(Model[ModuleInputs, ClassPrediction]):
    """Any PyTorch module, as `heedmap.wrap` came to know it from one example."""

    task = "module"
    example: Mapping[str, Any]
    _defers_all_maps = False

    def __init__(
        self,
        backbone: ModuleBackbone,
        example: Mapping[str, Any],
        readers: Sequence[Reader],
        outputs: Outputs,
        *,
        per_position: bool,
    ) -> None:
        super().__init__(backbone.name, backbone.network)
        self.backbone, self.example, self.outputs, self.per_position = backbone, example, outputs, per_position
        self.readers = {reader.slot.name: reader for reader in readers}
        self.labels = list(outputs.names)
        slots = [reader.slot for reader in readers]
        pads = [reader.padding for reader in readers if reader.slot.is_tokens]
        can_pad = pads and all(padding is not None and padding >= 0 for padding in pads)
        names = [name for name in _BASELINES if name != "pad" or can_pad]
        self.baselines = {name: _baseline_meaning(name, slots) for name in names}
        if all(slot.is_tokens for slot in slots):
            with suppress(InputError):
                Deletion(Call(backbone, example, self.readers, example, ModuleInputs()))
                self.baselines = with_deletion(self.baselines)

    @property
    def inputs(self) -> Mapping[str, Argument]:
        return {**{name: self._field(name) for name in self.example if name not in _RESERVED}, **super().inputs}

    @property
    def takes_any_input(self) -> bool:
        """Its example names them all, so a data set's other columns are slices."""
        return False

    @property
    def main_inputs(self) -> list[str]:
        """The sequences that get values, in the order of `forward`."""
        names = (name for name in (*parameters_of(self.network), *self.readers) if name in self.readers)
        return list(takewhile(lambda name: name not in _RESERVED and name.isidentifier(), dict.fromkeys(names)))

    def deferring_maps(self) -> Self:
        """The same for work that shows no maps. Finding even small ones takes most of a problem's passes."""
        twin = copy(self)
        twin._defers_all_maps = True
        return twin

    def _predict(self, inputs: ModuleInputs) -> ClassPrediction:
        call = self._call(inputs)
        output = call.scores[None, call.bound.position]
        return self._outputs_of(output).prediction(output).warned(call.remarks)

    def _problem(self, inputs: ModuleInputs) -> Problem:
        baseline, call = self._baseline(inputs.baseline), self._call(inputs, with_tables=True)
        try:
            deletion, remarks = _deletion(call) if baseline == DELETE else None, call.remarks
        except InputError as error:
            obstacle = f"Tokens cannot be deleted from this input. {error}"
            if inputs.baseline is not None:
                raise InputError(f"{obstacle} Choose another baseline.") from error
            deletion, baseline, remarks = None, _STAND_IN, [*call.remarks, f"{obstacle} The zero vector stands in."]
        most_unasked = 0 if self._defers_all_maps else _MOST_UNASKED
        encoded = _EncodedModule(call, inputs.over, _STAND_IN if deletion else baseline, deletion, most_unasked)
        first = encoded.trace()
        outputs = self._outputs_of(first.output)
        decoded = outputs.decode(first.output, inputs.label, inputs.against)
        predicted, readout = decoded.prediction, decoded.readout
        if deletion:
            readout.protected = readout.anchors = deletion.is_anchor.nonzero().flatten().tolist()
        case = Case(
            inputs={name: _recorded(call, name) for name in call.bound.arguments},
            prediction=predicted.to_dict(),
            context={"classes": len(outputs.names), **self._context(call), **_outputs_kept(predicted)}
            | ({"maps_on_request": True} if encoded.defers_maps else {}),
            settings={
                "label": readout.targets[0].label,
                "over": inputs.over,
                "baseline": baseline,
                "returns": outputs.returns,
                **{name: str(answer) for name, answer in inputs.answers.items()},
            },
            warnings=[*encoded.warnings, *remarks],
        )
        problem = build_problem(first, readout, case)
        if not encoded.defers_maps:
            return problem

        @cache
        @torch.inference_mode(False)
        def mapped() -> Problem:
            return build_problem(encoded.with_maps().trace(), readout, case)

        return replace(problem, mapped=mapped)

    def _call(self, inputs: ModuleInputs, *, with_tables: bool = False) -> Call:
        """Text names a file only as a keyword of its own, so what a page sends in `inputs={...}` never can."""
        given = dict(inputs.model_extra or {})
        inner = given.pop("inputs") if isinstance(given.get("inputs"), Mapping) else {}
        for name, value in given.items():
            if isinstance(value, str) and name in self.readers and self._field(name).names_file and _is_path(value):
                given[name] = Path(value)
        given |= inner
        takes = f"{self.name} takes {', '.join(self.example)}"
        if unknown := [name for name in given if name not in (*self.example, *parameters_of(self.network))]:
            raise InputError(f"{takes}. It has no {unknown[0]!r}.")
        if missing := [name for name in self.readers if given.get(name) is None]:
            where = f', as inputs={{"{missing[0]}": ...}}' if missing[0] in _RESERVED else ""
            raise InputError(f"{takes}. Give {missing[0]}{where}.")
        return Call(self.backbone, self.example, self.readers, given, inputs, with_tables=with_tables)

    def _context(self, call: Call) -> dict[str, Any]:
        texts, grids, position = {}, {}, call.bound.position
        for name, one in call.sequences.items():
            if one.slot.is_tokens:
                texts[name] = one.separator.join(one.labels)
            else:
                grids[name] = {"times": list(one.labels), "features": list(one.features)}
        return {"position": position if self.per_position or position else None, "texts": texts, "grids": grids}

    def _outputs_of(self, output: Tensor) -> Outputs:
        """A network that scores each position, as a pointer does, has as many outputs as its input is long."""
        count, names = output.shape[1], self.outputs.names
        if count == len(names) or (count, len(names)) == (1, 2):
            return self.outputs
        return replace(self.outputs, names=[str(index) for index in range(count)])

    def _field(self, name: str) -> Argument:
        """One of `forward`'s arguments, as help, forms and batches describe it."""
        if (reader := self.readers.get(name)) is None:
            kind = type(self.example[name])
            return Argument("Passed to the network.", name=name, type=kind if kind in (str, int, float, bool) else list)
        if reader.slot.is_tokens:
            return Argument("Token ids, or text where there is a vocabulary.", name=name, required=True)
        meaning = "Numbers by time and feature: a tensor, an array, a table, or a file of either."
        return Argument(meaning, name=name, type=list, names_file=True, required=True)


class _EncodedModule(Encoded):
    """Tokens are inputs of [1, time, width]. Numbers are [1, time * feature], so that any cells can make a unit."""

    attention: ModuleAttention | None

    def __init__(self, call: Call, over: str, baseline: str, deletion: Deletion | None, most_unasked: int) -> None:
        slots, sequences = call.bound.slots, list(call.sequences.values())
        if over != "positions" and all(slot.is_tokens for slot in slots):
            raise InputError(f"Tokens have no {over}. Leave over out.")
        self.network, self.baseline_name = call.backbone.network, _baseline_meaning(baseline, slots)
        self._deletion, self.deletes = deletion, deletion is not None
        self.resets = not self.deletes

        inputs, baselines = zip(*(_with_baseline(call, slot, baseline) for slot in slots), strict=True)
        found = tested(call.bound, inputs, call.output)
        self.bound, self.warnings, self._weights = found.bound, found.cautions, found.weights
        self._known = {1.0: self.bound.read(found.output)}
        if all(map(torch.equal, inputs, baselines)):
            self.warnings.append("This input is its own baseline, so nothing is left to explain. Choose another one.")
        self.inputs, self.baselines = self._flattened(inputs), self._flattened(baselines)
        self._shapes = [x.shape[1:] for x in inputs]

        self.layout = _layout(sequences, over)
        owners = self.layout.owners.split([x.shape[1] for x in self.inputs])
        self._find = partial(find_attention, self.bound, inputs, list(map(_axis, sequences, owners)), self._known[1.0])
        self._is_over_features = over != "positions" and any(slot.features > 1 for slot in slots)
        self.defers_maps = found.weights > most_unasked
        if self.defers_maps:
            reason = _OVER_TIME if self._is_over_features else no_room_for(found.weights, inputs[0].device)
            self.refusals = dict.fromkeys(_ATTENTION_METHODS, reason) if reason else {}
        elif found.weights:
            self._find_maps()
        # A rough count of what a row keeps for its backward pass: each layer's states, and the maps.
        widths = sum(len(weight) for weight in self.network.parameters() if weight.dim() > 1)
        floats = 4 * widths * max(sequence.length for sequence in sequences) + 3 * found.weights
        self.chunk = rows_per_pass(floats, inputs[0].device, _MOST_ROWS)
        if self.chunk > 1:
            self.bound = replace(self.bound, batched=batch_axis(self.bound, inputs, baselines, found.output))

    def with_maps(self) -> Self:
        """The same with its attention, where it `defers_maps`."""
        if reason := no_room_for(self._weights, self.inputs[0].device):
            raise InputError(f"{reason[0].upper()}{reason[1:]}.")
        twin = copy(self)
        twin._find_maps()
        return twin

    def known_outputs(self) -> dict[float, Tensor]:
        return self._known

    @property
    def forms(self) -> Sequence[InputForm]:
        return list(map(_form, self.bound.slots, self._shapes))

    def run(self, inputs: Sequence[Tensor], probe: Probe | None = None) -> Tensor:
        rows = [x.reshape(len(x), *shape) for x, shape in zip(inputs, self._shapes, strict=True)]
        if probe is None or self.attention is None:
            return self.bound.run(rows)
        return self.bound.run(rows, partial(self.attention.capture, self.bound.backbone, probe, len(rows[0])))

    def run_keeping(self, keep: Tensor, probe: Probe | None = None) -> Tensor:
        """A probe needs every position, so with one the baseline stands in."""
        if probe or self._deletion is None:
            return super().run_keeping(keep, probe)
        return self._deletion.run(self.bound, keep)

    def on(self, network: nn.Module) -> Self:
        """Tokens get the other network's vectors, and keep their baseline."""
        twin = copy(self)
        twin.network, twin._known = network, {}
        twin.bound = replace(self.bound, backbone=replace(self.bound.backbone, network=network))
        tables = twin.bound.tables()
        pairs = zip(self.bound.slots, self.inputs, strict=True)
        twin.inputs = tuple(vectors_of(tables[slot.name]) if slot.is_tokens else x for slot, x in pairs)
        return twin

    def _find_maps(self) -> None:
        self.attention = self._find()
        if self.attention:
            over_time = dict.fromkeys(_ATTENTION_METHODS, _OVER_TIME)
            self.refusals = over_time if self._is_over_features else self.attention.refusals

    def _flattened(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(x if slot.is_tokens else x.flatten(1) for slot, x in zip(self.bound.slots, inputs, strict=True))


def _form(slot: Slot, shape: Sequence[int]) -> InputForm:
    """`shape` is [time, feature]."""
    if slot.is_tokens:
        return InputForm(is_tokens=True)
    sizes = {"b": None, "t": shape[0], "f": shape[1]}
    return InputForm(shape=[sizes[axis] for axis in slot.axes], positions=lambda x: slot.rows(x).flatten(1))


def _deletion(call: Call) -> Deletion:
    if (deletion := Deletion(call)).is_anchor.all():
        raise InputError("It has no token to spare.")
    return deletion


def _baseline_meaning(baseline: str, slots: Sequence[Slot]) -> str:
    return " and ".join(dict.fromkeys(_BASELINES[baseline][not slot.is_tokens] for slot in slots))


def _with_baseline(call: Call, slot: Slot, baseline: str) -> tuple[Tensor, Tensor]:
    """A sequence as the network reads it, and its baseline. Both are [1, time, width]."""
    if not slot.is_tokens:
        rows = precise(slot.rows(call.bound.arguments[slot.name])).contiguous()
        means = rows.mean(dim=1, keepdim=True).repeat(1, rows.shape[1], 1)
        return rows, means if baseline == "mean" else torch.zeros_like(rows)
    if not (tables := call.tables[slot.name]):
        raise InputError(f"{call.backbone.name} reads none of these {slot.name}. Give a longer sequence.")
    vectors = vectors_of(tables)
    if baseline == "zero":
        return vectors, torch.zeros_like(vectors)
    weights = [torch.eye(table.vectors.shape[1]) if table.weight is None else table.weight for table in tables]
    token = int(call.readers[slot.name].padding or 0) if baseline == "pad" else None
    if token is not None and token >= min(map(len, weights)):
        raise InputError(f"{call.backbone.name} has no vector for the padding token {token}. Check padding_value.")
    stand_ins = [weight.mean(dim=0) if token is None else weight[token] for weight in weights]
    return vectors, torch.cat([vector.detach().to(vectors) for vector in stand_ins]).repeat(1, vectors.shape[1], 1)


def _layout(sequences: Sequence[InputSequence], over: str) -> Layout:
    """Where a unit covers several numbers, those are its parts, so that one run also gives time by feature."""

    def divided(over: str) -> Layout:
        units: list[Unit] = []
        owners = []
        for sequence in sequences:
            own, owner = _units(sequence, over)
            owners.append(owner + len(units))
            units += own
        return Layout(units, torch.cat(owners))

    layout, cells = divided(over), divided("cells")
    if all(sequence.slot.is_tokens for sequence in sequences):
        return replace(layout, nouns="tokens")
    names = [f"{unit.label} in {unit.kind}" for unit in layout] if len(sequences) > 1 else []
    return replace(layout, parts=cells if len(cells) > len(layout) else None, nouns=over, names=names)


def _units(sequence: InputSequence, over: str) -> tuple[list[Unit], Tensor]:
    """One sequence's units, and for each of its tokens or numbers the unit that it belongs to."""
    name, width = sequence.slot.name, sequence.slot.features
    positions, features = list(enumerate(sequence.labels)), list(enumerate(sequence.features))
    cells = torch.arange(sequence.length * width)
    if sequence.slot.is_tokens:
        starts = list(accumulate((len(label + sequence.separator) for label in sequence.labels), initial=0))
        places = [{"position": at, "start": starts[at], "end": starts[at] + len(label)} for at, label in positions]
        return [Unit(name, label, places[at]) for at, label in positions], cells
    if over == "positions" or (width == 1 and (over == "cells" or "f" not in sequence.slot.axes)):
        return [Unit(name, label, {"position": at}) for at, label in positions], cells // width
    if over == "features":
        return [Unit(name, label, {"feature": at}) for at, label in features], cells % width
    units = [
        Unit(name, f"{feature} at {time}", {"position": at, "feature": column})
        for (at, time), (column, feature) in product(positions, features)
    ]
    return units, cells


def _axis(sequence: InputSequence, owners: Tensor) -> Axis:
    """A sequence as maps show it. A position has a unit only if all its numbers belong to one."""
    cells = owners.reshape(sequence.length, -1)
    return Axis(sequence.slot.name, sequence.labels, cells[:, 0].where(cells[:, 0] == cells[:, -1], -1).tolist())


def _is_path(text: str) -> bool:
    return os.path.isfile(text) or ("\n" not in text and Path(text).suffix[1:].isalpha())  # noqa: PTH113


def _outputs_kept(predicted: ClassPrediction) -> dict[str, Any]:
    if len(predicted.probabilities) > _MOST_KEPT:
        return {"probabilities": dict(Counter(predicted.probabilities).most_common(_LIKELIEST))}
    return predicted.every_output


def _recorded(call: Call, name: str) -> Any:
    """An argument as a result stores it. Masks hold infinities, which JSON cannot, so they are told apart by a hash."""
    if sequence := call.sequences.get(name):
        return (sequence.rows[0, :, 0] if sequence.slot.is_tokens else sequence.rows[0]).tolist()
    value = call.bound.arguments[name]
    if isinstance(value, Tensor):
        digest = hashlib.sha256(value.detach().cpu().double().numpy().tobytes()).hexdigest()[:12]
        return f"a tensor {list(value.shape)}, {digest}"
    if isinstance(value, float):
        return repr(value)
    return value if isinstance(value, str | int | None) else type(value).__name__
