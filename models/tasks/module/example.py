"""A model from any PyTorch module and one example: how it is called, which axis is which, and what it returns.

A shape alone seldom tells which axis is time, so the network is tried on changed copies of its example. What the trials
leave in doubt is a `Question`.
"""

import inspect
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from heedmap.attribution.errors import InputError, Question
from heedmap.models.backbones.module.backbone import (
    BoundModule,
    ModuleBackbone,
    Slot,
    parts_of,
    repeated,
    tensors_returned,
    which_output,
)
from heedmap.models.backbones.module.capture import function_name
from heedmap.models.backbones.module.lookups import Lookups, Table
from heedmap.models.core.lock import frozen
from heedmap.models.core.readouts import Outputs, outputs_of, proven_outputs
from heedmap.models.tasks.module.call import padding_shown, remade
from heedmap.models.tasks.module.model import ModuleModel
from heedmap.models.tasks.module.schema import padding_of
from heedmap.models.tasks.module.sequences import InputSequence, Reader, Vocabulary, tensor_of

# The names of arguments that get no values unless the user says so.
_PASSED_THROUGH = re.compile(
    r"mask|(^|_)(pad|padding|pos|positions?|types?|segments?|len|lens|lengths?|labels|[hc]_?[0x]|state|cache)(_|$)"
)
_FEATURE_AXES = {"conv1d": -2, "linear": -1, "lstm": -1, "gru": -1, "rnn_tanh": -1, "rnn_relu": -1}  # of their inputs


@torch.inference_mode(False)
def from_module(
    network: nn.Module,
    name: str,
    example: Any,
    *,
    vocabulary: Any,
    feature_names: Any,
    class_names: Sequence[str] | None,
    returns: str | None,
    output: str | int | None,
    attribute: Sequence[str] | None,
    channels_first: Any,
    padding_value: Any,
) -> ModuleModel:
    """The arguments are those of `heedmap.wrap`."""
    if example is None:
        raise InputError(
            f'Give wrap an example of {name}\'s arguments, such as example={{"tokens": ids}}. '
            "Or give its tokenizer, or problem=, a function that builds its heedmap.Problem."
        )
    if any(isinstance(module, torch.jit.ScriptModule) for module in network.modules()):
        raise InputError(f"{name} is TorchScript, whose insides cannot be followed. Wrap the module that it came from.")
    network = dict(network.named_children()).get("_orig_mod", network)  # the module inside torch.compile
    trials = _Trials(network, name, example)
    names = trials.candidates(attribute)
    floats = [key for key in names if trials.example[key].is_floating_point()]
    features = _by_argument("feature_names", feature_names, floats, "numbers", only_first=True)
    channels_first = _by_argument("channels_first", channels_first, floats, "numbers")
    if not all(isinstance(value, bool) for value in channels_first.values()):
        raise InputError("channels_first must be True or False, or a dict of those by argument.")

    with frozen(network), torch.no_grad():
        trials.find_scores(output)
        trials.keep_one_input(names[0])
        trials.find_slots(names, features, channels_first)
        if attribute is not None and (lost := set(names) - {slot.name for slot in trials.slots}):
            raise InputError(f"{min(lost)} holds whole numbers that reach no nn.Embedding. Leave it out of attribute.")
        tables, returned = trials.bound.tables(), trials.bound.own_output()
        vocabularies = _by_argument("vocabulary", vocabulary, tables, "tokens")
        paddings = _by_argument("padding_value", padding_value, names, "sequences")
        readers = [
            trials.reader(slot, tables, vocabularies.get(slot.name), features.get(slot.name), paddings.get(slot.name))
            for slot in trials.slots
        ]
        trials.find_class_axis(returned, _count(class_names))
        backbone = trials.backbone
        scores = backbone.table(returned)[0]
        outputs = _outputs(trials.bound, scores, readers, tables, class_names, returns)
        per_position = len(scores) > 1 or (returned.dim() > 2 and not backbone.classes_first)
        return ModuleModel(backbone, trials.example, readers, outputs, per_position=per_position)


class _Trials:
    """A network and its example. Each step, in the order below, adds to what `backbone` and `slots` know of them."""

    def __init__(self, network: nn.Module, name: str, example: Any) -> None:
        signature = inspect.signature(network.forward)
        if not isinstance(example, Mapping):
            values = example if isinstance(example, tuple) else (example,)
            if len(values) > len(signature.parameters):
                raise InputError('example must name the arguments, as in {"tokens": ids}.')
            example = dict(zip(signature.parameters, values, strict=False))
        self.example = {key: _as_tensor(key, value) for key, value in example.items()}
        by_order = _passed_by_order(signature, self.example, name)
        self.backbone = ModuleBackbone(network, name, by_order, on_cpu=_kept_on_cpu(example))
        self.slots: list[Slot] = []

    @property
    def bound(self) -> BoundModule:
        return BoundModule(self.backbone, self.slots, self.backbone.copies(self.example))

    def candidates(self, chosen: Sequence[str] | None) -> list[str]:
        """The arguments that may get values: those chosen, or else every tensor that does not look like a mask."""
        tensors = {key: value for key, value in self.example.items() if isinstance(value, Tensor) and value.dim()}
        if chosen is not None:
            wanted = {chosen} if isinstance(chosen, str) else set(chosen)
            if not wanted or not wanted <= set(tensors):
                raise InputError(f"attribute must name some of the example's tensors: {', '.join(tensors)}.")
            return [key for key in tensors if key in wanted]
        plain = [key for key, value in tensors.items() if value.dtype != torch.bool and value.isfinite().all()]
        if not plain:
            name = self.backbone.name
            raise InputError(f"The example has no token ids or finite numbers for {name} to be explained by.")
        lead, *others = [key for key in plain if not _PASSED_THROUGH.search(key.lower())] or plain[:1]
        return [lead, *(key for key in others if not _is_mask(tensors[key], tensors[lead]))]

    def find_scores(self, chosen: str | int | None) -> None:
        """Of several tensors, they are the one that the user names, or the one that the network calls its logits."""
        name, arguments = self.backbone.name, self.backbone.copies(self.example)
        with Lookups({}):  # which refuses an id that its table lacks
            returned = self.backbone.returned(arguments)
        if not (found := tensors_returned(returned)):
            raise InputError(f"{name} returns no tensor of scores. Wrap the module that gives them.")
        if None in found:
            return
        if chosen is None:
            keys = [key for key in ("logits", "logit") if key in found][:1] or self._without_losses(arguments, found)
            if len(keys) > 1:
                raise which_output(f"{name} returns several tensors", {key: found[key] for key in keys})
        else:
            parts = list(parts_of(returned))
            wanted = parts[chosen] if isinstance(chosen, int) and -len(parts) <= chosen < len(parts) else chosen
            if not (keys := [key for key in found if str(key) == str(wanted)]):
                raise InputError(f"{name} has no output {chosen!r}. Give output= one of {list(found)}.")
        self.backbone = replace(self.backbone, output=keys[0])

    def keep_one_input(self, lead: str) -> None:
        """Of a batch, its last row. The batch axis is the one along which that row gives its own output by itself."""
        tensor, modules = self.example[lead], self.backbone.network.modules()
        # [8, 1, 100] is eight steps with time first, or else a batch of signals for a convolution over one channel.
        convolves = tensor.dim() == 3 and any(isinstance(module, nn.Conv1d) for module in modules)
        if tensor.dim() < 2 + tensor.is_floating_point() or 1 in tensor.shape[: 1 if convolves else 2]:
            return
        whole = self.backbone.tried(self.example)
        for axis, count in enumerate(tensor.shape[:2]):
            row = {name: _last_row(value, axis, count) for name, value in self.example.items()}
            with suppress(InputError):
                if _is_last_of(self.backbone.tried(row).flatten(), whole, count):
                    self.example = row
                    return
        raise InputError(f"The example's {lead} is shaped {list(tensor.shape)}. Give one input, as a batch of one.")

    def find_slots(
        self, names: Sequence[str], features: Mapping[str, Sequence[str]], channels_first: Mapping[str, bool]
    ) -> None:
        """Which of these arguments get values, and their axes. Whole numbers count only if they reach an embedding."""
        self.slots = [_slot_by_shape(name, self.example[name]) for name in names]
        tables = self.bound.tables()
        self.slots = [slot for slot in self.slots if not slot.is_tokens or tables[slot.name]]
        if not self.slots:
            raise InputError(
                f"{names[0]} holds whole numbers, and {self.backbone.name} looks them up in no nn.Embedding. "
                "Give floats, or see problem= for building the explanation's input yourself."
            )
        for index, slot in enumerate(self.slots):
            shape, stated = self.example[slot.name].shape, channels_first.get(slot.name)
            if "tf" in slot.axes:
                turned = replace(slot, axes=slot.axes.replace("tf", "ft"), features=shape[-2])
                named = _count(features.get(slot.name))
                if self._has_channels_first(slot, turned, named) if stated is None else stated:
                    self.slots[index] = turned
                    continue
            if shape[:2] == (1, 1) and self._has_time_first(slot):
                self.slots[index] = _time_first(slot)

    def reader(
        self, slot: Slot, tables: Mapping[str, Sequence[Table]], vocabulary: Any, features: Any, padding: Any
    ) -> Reader:
        """With what `wrap` was told about this one argument."""
        tensor, words, sequences = self.example[slot.name], Vocabulary(vocabulary), self._sequences(self.slots)
        others = {key: value for key, value in self.example.items() if key not in sequences}
        signs = [padding_of(padding), padding_shown(slot.name, sequences, others)]
        signs += [*(table.padding for table in tables.get(slot.name, ())), words.padding]
        names = [] if features is None else _feature_names(slot, tensor, features)
        return Reader(slot, tensor, words, names, padding=next((one for one in signs if one is not None), None))

    def find_class_axis(self, output: Tensor, named: int) -> None:
        """Classes are the last axis of [1, ., .], unless that is the one which grows with the input."""
        if output.dim() != 3 or len(output) != 1 or output.shape[1] == 1:
            return
        _, middle, last = output.shape
        others = [one.shape for one in map(self._at_another_length, self.slots) if one is not None and one.dim() == 3]
        lengths = [sequence.length for sequence in self._sequences(self.slots).values()]
        if any(shape[1:] != (middle, last) for shape in others):
            classes_first = all(shape[1] == middle for shape in others)
        elif middle == last:  # a network of one length keeps its input's layout
            classes_first = "ft" in self.slots[0].axes
        elif named:
            classes_first = named == middle
        elif last == 1:  # a forecast's steps, unless there may be one for each position
            classes_first = bool(others) or middle not in lengths
        else:
            classes_first = not others and last in lengths and middle not in lengths
        self.backbone = replace(self.backbone, classes_first=classes_first)

    def _without_losses(self, arguments: Mapping[str, Any], found: Mapping[Any, Tensor]) -> list[Any]:
        """A loss is one number for a whole batch. A squeezed prediction is one number only for a batch of one."""
        if len(found) > 1 and not all(tensor.dim() for tensor in found.values()):
            with suppress(InputError):
                doubled = {name: repeated(value, 2) for name, value in arguments.items()}
                pair = tensors_returned(self.backbone.returned(doubled))
                if any(pair[key].shape != tensor.shape for key, tensor in found.items() if key in pair):
                    return [key for key in found if key in pair and pair[key].dim()]
        return [key for key in found if "loss" not in str(key)] or list(found)

    def _has_time_first(self, slot: Slot) -> bool:
        """For an example of one position. Where the trial cannot tell, it goes as the other sequences do."""
        usual, turned = self._remembers(slot), self._remembers(_time_first(slot))
        return turned if usual != turned else any(other.axes.startswith("tb") for other in self.slots)

    def _has_channels_first(self, usual: Slot, turned: Slot, named: int) -> bool:
        """The features' names tell, or a first layer that runs along time, or else which axis may change its length."""
        first, last = turned.features, usual.features
        if first != last and named in (first, last):
            return named == first
        if last == 1:
            return False
        layer, axis = self._first_layer(usual.name)
        if axis is not None and layer != "linear":
            return axis == -2
        first_may_vary, last_may_vary = (self._at_another_length(slot) is not None for slot in (usual, turned))
        if first_may_vary == last_may_vary:
            if axis == -1 or first > last or first == 1:
                return axis is None and first == 1
        # A linear layer that reads the other axis may mix features, or steps as forecasters' do, which then take any
        # number of features. So a last axis that may change its length is known to be time only where it is the longer.
        elif first_may_vary or first < last:
            return last_may_vary
        doubt = f"{usual.name} is {first} × {last}, and wrap cannot tell which of the two is time."
        choices = {f"{first} steps of {last} features": False, f"{first} features over {last} steps": True}
        raise Question(doubt, "channels_first", choices)

    @torch.enable_grad()
    def _first_layer(self, name: str) -> tuple[str, int | None]:
        """The first layer to read an argument, and the axis of that argument which it takes for features, if any."""
        arguments = self.backbone.copies(self.example)
        leaf = arguments[name].requires_grad_()
        with _FirstLayer() as watch:
            self.backbone.call(arguments | {name: leaf.clone()})
        if watch.found is None:
            return "", None
        layer, given = watch.found
        one_feature = given.select(_FEATURE_AXES[layer], 0)
        uneven = torch.linspace(1, 2, one_feature.numel()).to(one_feature).reshape(one_feature.shape)
        is_read = torch.autograd.grad(one_feature, leaf, uneven)[0].reshape(leaf.shape[-2:]) != 0
        rows, columns = is_read.any(dim=1).sum(), is_read.any(dim=0).sum()
        return layer, -1 if rows > columns == 1 else -2 if columns > rows == 1 else None

    def _at_another_length(self, slot: Slot) -> Tensor | None:
        rows = slot.rows(self.example[slot.name])
        return self._output(slot, rows[:, :-1] if rows.shape[1] > 1 else rows.repeat(1, 2, 1))

    def _remembers(self, slot: Slot) -> bool:
        """Whether a first position changes what is read at a second. Along a batch's axis it would not."""
        rows = slot.rows(self.example[slot.name])
        other = torch.where(rows > 1, rows - 1, rows + 1)
        before, after = (self._output(slot, torch.cat([first, rows], dim=1)) for first in (rows, other))
        return before is not None and after is not None and not before.flatten()[-1].isclose(after.flatten()[-1])

    def _output(self, slot: Slot, rows: Tensor) -> Tensor | None:
        """With `rows` [1, time, feature] laid out as `slot` says. None if the network cannot take them."""
        before = self._sequences([*self.slots, slot])
        after = before | {slot.name: InputSequence(slot, rows)}
        arguments = {**self.example, slot.name: slot.arranged(rows)}
        for name in arguments.keys() - before.keys():
            with suppress(InputError):
                arguments[name] = remade(name, arguments[name], before, after)
        with suppress(InputError):
            return self.backbone.tried(arguments)
        return None

    def _sequences(self, slots: Sequence[Slot]) -> dict[str, InputSequence]:
        return {slot.name: InputSequence(slot, slot.rows(self.example[slot.name])) for slot in slots}


class _FirstLayer(TorchFunctionMode):
    """Watches for the first layer whose input has a gradient."""

    found: tuple[str, Tensor] | None = None  # its name and its input

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if self.found is None and function_name(func) in _FEATURE_AXES and args and args[0].requires_grad:
            self.found = function_name(func), args[0]
        return func(*args, **kwargs or {})


def _outputs(
    bound: BoundModule,
    scores: Tensor,  # [position, class]
    readers: Sequence[Reader],
    tables: Mapping[str, Sequence[Table]],
    names: Sequence[str] | None,
    returns: str | None,
) -> Outputs:
    """What the scores are, and their names."""
    backbone, count = bound.backbone, scores.shape[1]

    def rescaled(factor: float) -> Tensor:
        weights = {key: weight * factor for key, weight in backbone.network.named_parameters()}
        return backbone.table(backbone.call(backbone.copies(bound.arguments), weights))[0]

    if _is_hub_classifier(backbone, count):
        stated = outputs_of(backbone.network.config, backbone.name)
        returns = returns or stated.returns
        names = stated.names if names is None and count > 1 else names
    elif count == 1 and returns is None and _count(names) < 2:
        returns = "values"  # a lone number is shown as it is, which is true whatever it stands for
    sizes = [reader.vocabulary.size or 0 for reader in readers]
    if all(reader.slot.is_tokens for reader in readers):  # beside numbers, a table is as likely one of shops or months
        sizes += [len(table.weight) for used in tables.values() for table in used if table.weight is not None]
    outputs = proven_outputs(
        backbone.name, scores, rescaled, returns=returns, class_names=names, vocabulary_sizes=sizes
    )
    if names is not None:
        return outputs
    # A network that scores every token is predicting one.
    vocabulary = next((one.vocabulary for one in reversed(readers) if one.vocabulary.size == count), Vocabulary())
    tokens = [vocabulary.name(index) for index in range(len(outputs.names))]
    totals = Counter(tokens)
    return replace(outputs, names=[f"{one} ({at})" if totals[one] > 1 else one for at, one in enumerate(tokens)])


def _is_hub_classifier(backbone: ModuleBackbone, count: int) -> bool:
    """Other Hugging Face models have a config that names two labels too, and means nothing by it."""
    has_head = any(kind.__name__.endswith("Classification") for kind in type(backbone.network).__mro__)
    labels = getattr(getattr(backbone.network, "config", None), "num_labels", None)
    return has_head and backbone.output == "logits" and labels == count


def _by_argument(
    option: str, given: Any, arguments: Collection[str], kind: str, *, only_first: bool = False
) -> dict[str, Any]:
    """An option of `wrap` is a dict by argument, or one value for all the `arguments` of its kind, or for the first."""
    if given is None:
        return {}
    if not arguments:
        raise InputError(f"{option} is for {kind}, and the example has none. Leave it out.")
    if isinstance(given, Mapping) and given and set(given) <= set(arguments):
        return dict(given)
    return dict.fromkeys(list(arguments)[:1] if only_first else arguments, given)


def _feature_names(slot: Slot, example: Tensor, given: Sequence[str]) -> list[str]:
    """Where the example is a single row of numbers, they may name its positions."""
    counts = {slot.features} if "f" in slot.axes else {1, example.numel()}
    names = list(map(str, given)) if _count(given) and not isinstance(given, str) else []
    if len(set(names)) != len(names) or len(names) not in counts:
        raise InputError(
            f"{slot.name} has {max(counts)} features, so feature_names must list that many different names."
        )
    return names


def _count(names: object) -> int:
    return len(names) if isinstance(names, Sized) else 0


def _as_tensor(name: str, value: Any) -> Any:
    is_listed = isinstance(value, list) and value and not isinstance(value[0], str | Tensor)
    return tensor_of(name, value).clone() if is_listed or isinstance(value, np.ndarray | Tensor) else value


def _kept_on_cpu(example: Mapping[str, Any]) -> list[str]:
    """The arguments that are on the CPU beside others on a GPU. Where all are on the CPU, those named as lengths."""
    if any(isinstance(value, Tensor) and not value.is_cpu for value in example.values()):
        return [key for key, value in example.items() if isinstance(value, Tensor) and value.is_cpu]
    return [key for key in example if re.search(r"(?<![a-z])(seq)?len(gth)?s?(?![a-z])", key)]


def _passed_by_order(signature: inspect.Signature, example: Mapping[str, Any], name: str) -> list[str]:
    """The example's arguments if `forward` takes them only without their names, and else none."""
    in_order = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.POSITIONAL_ONLY)
    try:
        signature.bind(**example)
    except TypeError as error:
        if len(example) == 1 or any(parameter.kind in in_order for parameter in signature.parameters.values()):
            with suppress(TypeError):
                signature.bind(*example)
                return list(example)
        takes = ", ".join(signature.parameters)
        raise InputError(f"The example does not fit {name}'s forward, which takes {takes} ({error}).") from None
    return []


def _is_mask(tensor: Tensor, lead: Tensor) -> bool:
    is_binary = ((tensor == 0) | (tensor == 1) | (tensor <= -1e4)).all()
    return bool(is_binary) and tensor.is_floating_point() and set(tensor.shape) <= {1, *lead.shape[:2]}


def _last_row(value: Any, axis: int, count: int) -> Any:
    """Of a batch of `count`. A mask may have its batch on the other of the first two axes."""
    if not isinstance(value, Tensor):
        return value
    places = [place for place in (axis, 1 - axis) if place < value.dim() and value.shape[place] == count]
    return value.narrow(places[0], -1, 1) if places else value


def _is_last_of(alone: Tensor, whole: Tensor, count: int) -> bool:
    """Whether a flat output is the last of the `count` that make up `whole`, along any axis."""
    axes = [axis for axis, size in enumerate(whole.shape) if size % count == 0]
    rows = [whole.movedim(axis, 0).reshape(count, -1)[-1] for axis in axes]
    return any(row.shape == alone.shape and torch.allclose(row, alone, rtol=1e-3, atol=1e-4) for row in rows)


def _slot_by_shape(name: str, tensor: Tensor) -> Slot:
    """With the batch before time and the features last, wherever the shape allows that."""
    shape, is_tokens = tensor.shape, not tensor.is_floating_point()
    most_axes = 2 if is_tokens else 3
    if len(shape) > most_axes or (len(shape) == most_axes and 1 not in shape[:2]):
        raise InputError(
            f"{name} is shaped {list(shape)}, which is not one sequence of tokens, or of numbers by time and feature. "
            "Name the arguments to explain with attribute=, or see problem= for inputs of other kinds."
        )
    if len(shape) == 1:
        axes = "t"
    elif 1 in shape[:2]:
        axes = ("btf" if shape[0] == 1 else "tbf")[: len(shape)]
    else:
        axes = "tf"
    return Slot(name, axes, is_tokens, shape[-1] if "f" in axes else 1)


def _time_first(slot: Slot) -> Slot:
    return replace(slot, axes=slot.axes.replace("bt", "tb"))
