"""Which tokens or numbers moved the output of a user's own module."""

import hashlib
import inspect
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from heedmap.attribution.errors import InputError, require_choice, require_whole
from heedmap.attribution.problem import Case, Problem
from heedmap.models.backbones.module.backbone import BoundModule, ModuleBackbone
from heedmap.models.build import build_problem
from heedmap.models.encoded import FirstPass
from heedmap.models.family import OPTIONS, Field
from heedmap.models.readouts import Classification, Outputs, Regression
from heedmap.models.task import Task
from heedmap.models.tasks.module.encoded import BASELINES, EncodedModule, baseline_meaning, text_of
from heedmap.models.tasks.module.example import parameters_of
from heedmap.models.tasks.module.family import MODULE
from heedmap.models.tasks.module.masks import passed, remade
from heedmap.models.tasks.module.sequences import Given, Reader

MOST_KEPT, LIKELIEST = 1_000, 20  # of more classes than the first, a result keeps only the second
RESERVED = {*MODULE.fields, *OPTIONS}  # arguments of `forward` with these names go in `inputs=`


class ModuleTask(Task[Classification | Regression]):
    task = "module"
    example: Mapping[str, Any]

    def __init__(
        self,
        backbone: ModuleBackbone,
        example: Mapping[str, Any],
        readers: Sequence[Reader],
        padding: Mapping[str, int | None],
        outputs: Outputs,
        *,
        per_position: bool,
    ) -> None:
        super().__init__(backbone.name, backbone.network)
        self.backbone, self.example, self.outputs, self.per_position = backbone, example, outputs, per_position
        self.readers = {reader.slot.name: reader for reader in readers}
        self.labels = list(outputs.names)
        self._padding = padding  # each sequence of tokens' padding id, where it is known
        slots = [reader.slot for reader in readers]
        names = [name for name in BASELINES if name != "pad" or (padding and None not in padding.values())]
        self.baselines = {name: baseline_meaning(name, slots) for name in names}

    @property
    def arguments(self) -> dict[str, Field]:
        own = {name: self._field(name) for name in self.example if name not in RESERVED}
        return super().arguments | own

    def _predict(self, *, position: int | None = None, **given: Any) -> Classification | Regression:
        bound = self._bound(given, position)[0]
        return self._outputs_of(output := bound.read(bound.own_output())).prediction(output)

    def _problem(
        self,
        *,
        position: int | None = None,
        label: str | None = None,
        against: str | None = None,
        over: str = "positions",
        baseline: str = "zero",
        **given: Any,
    ) -> Problem:
        require_choice("baseline", baseline, self.baselines)
        bound, sequences = self._bound(given, position)
        encoded = EncodedModule(bound, sequences, bound.tables(), self._padding, over=over, baseline=baseline)
        first = FirstPass(encoded)
        outputs = self._outputs_of(first.output)
        predicted, readout = outputs.prediction(first.output, label), outputs.readout(first.output, label, against)
        values = {one.slot.name: one.rows[0, :, 0] if one.slot.is_tokens else one.rows[0] for one in sequences}
        context = {
            "classes": len(outputs.names),
            "position": bound.position if self.per_position else None,
            "texts": {one.slot.name: text_of(one) for one in sequences if one.slot.is_tokens},
            "grids": {
                one.slot.name: {"times": list(one.labels), "features": list(one.features)}
                for one in sequences
                if not one.slot.is_tokens
            },
        }
        case = Case(
            inputs={
                name: values[name].tolist() if name in values else _recorded(value)
                for name, value in bound.arguments.items()
            },
            prediction=predicted.to_dict(),
            context=context | _outputs_kept(predicted),
            settings={
                "label": readout.targets[0].label,
                "over": over,
                "baseline": baseline,
                "returns": outputs.returns,
            },
            warnings=[*(note for one in sequences for note in one.notes), *encoded.warnings],
        )
        return build_problem(first, readout, case)

    def _bound(self, given: Mapping[str, Any], position: int | None) -> tuple[BoundModule, list[Given]]:
        given = self._own_arguments(given)
        sequences = [reader.read(given[name]) for name, reader in self.readers.items()]
        then = {name: reader.slot.rows(reader.example) for name, reader in self.readers.items()}
        now = {one.slot.name: one.rows for one in sequences}
        arguments = {}
        for name in dict.fromkeys([*self.example, *given]):
            if name in now:
                value = self.readers[name].slot.arranged(now[name])
            elif name in given:
                value = passed(name, given[name], self.example.get(name))
            else:
                value = remade(name, self.example[name], then, now, self._padding)
            # Lengths for packing a sequence must stay on the CPU, where their owner keeps them.
            is_lengths = isinstance(value, Tensor) and "len" in name and name not in now
            arguments[name] = value if is_lengths else self.backbone.placed(value)
        bound = BoundModule(self.backbone, [one.slot for one in sequences], arguments)
        return replace(bound, position=self._position(bound, now, position)), sequences

    def _own_arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """`forward`'s. Text names a file only as a keyword of its own, so what a page sends in `inputs` never can."""
        arguments = dict(given)
        inner = arguments.pop("inputs") if isinstance(arguments.get("inputs"), Mapping) else {}
        for name, value in arguments.items():
            if isinstance(value, str) and name in self.readers and self._field(name).names_file and _is_path(value):
                arguments[name] = Path(value)
        arguments |= inner
        unknown = [name for name in arguments if name not in (*self.example, *parameters_of(self.network))]
        missing = [name for name in self.readers if arguments.get(name) is None]
        if unknown or missing:
            cause = f"It has no {unknown[0]!r}" if unknown else f"Give {missing[0]}"
            where = f', as inputs={{"{missing[0]}": ...}}' if not unknown and missing[0] in RESERVED else ""
            raise InputError(f"{self.name} takes {', '.join(self.example)}. {cause}{where}.")
        return arguments

    def _position(self, bound: BoundModule, now: Mapping[str, Tensor], position: int | None) -> int:
        """By default the last that is not padding."""
        bound.tables()  # first, since it refuses ids that the network lacks
        with torch.no_grad():
            count = self.backbone.table(bound.own_output()).shape[1]
        if position is not None:
            require_whole("position", position, -count, count - 1)
            return int(position) % count
        name = next((name for name in reversed(list(now)) if now[name].shape[1] == count), "")
        if (padding := self._padding.get(name)) is not None and len(real := (now[name].flatten() != padding).nonzero()):
            return int(real[-1])
        return count - 1

    def _outputs_of(self, output: Tensor) -> Outputs:
        """A network that scores each position, as a pointer does, has as many outputs as its input is long."""
        count, names = output.shape[1], self.outputs.names
        if count == len(names) or (count, len(names)) == (1, 2):
            return self.outputs
        return replace(self.outputs, names=[str(index) for index in range(count)])

    def _field(self, name: str) -> Field:
        if (reader := self.readers.get(name)) is None:
            kind = type(self.example[name])
            return Field(name, "Passed to the network.", kind if kind in (str, int, float, bool) else list)
        if reader.slot.is_tokens:
            return Field(name, "Token ids, or text where there is a vocabulary.", required=True)
        meaning = "Numbers by time and feature: a tensor, an array, a table, or a file of either."
        return Field(name, meaning, list, names_file=True, required=True)

    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        own = {
            name: inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, **{} if name in self.readers else {"default": None}
            )
            for name in self.example
            if name not in RESERVED and name.isidentifier()
        }
        return own | {name: parameter for name, parameter in super()._parameters().items() if name != "given"}


def _is_path(text: str) -> bool:
    return os.path.isfile(text) or ("\n" not in text and Path(text).suffix[1:].isalpha())  # noqa: PTH113


def _outputs_kept(predicted: Classification | Regression) -> dict[str, Any]:
    if isinstance(predicted, Regression):
        return {"values": predicted.values}
    is_many = len(predicted.probabilities) > MOST_KEPT
    kept = dict(Counter(predicted.probabilities).most_common(LIKELIEST)) if is_many else predicted.probabilities
    return {"probabilities": kept}


def _recorded(value: Any) -> Any:
    """Masks hold infinities, which JSON cannot, so they are told apart by a hash."""
    if isinstance(value, Tensor):
        digest = hashlib.sha256(value.detach().cpu().double().numpy().tobytes()).hexdigest()[:12]
        return f"a tensor {list(value.shape)}, {digest}"
    return (
        value
        if isinstance(value, str | int | None)
        else repr(value)
        if isinstance(value, float)
        else type(value).__name__
    )
