"""One input as `forward` takes it, whole or with tokens deleted.

The user gives the sequences, and may leave out the masks and lengths that go with them. Those are then made as the
example's were. The same rules make them for a sequence that a deletion has shortened.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import torch
from torch import Tensor

from heedmap.attribution.errors import InputError, Question, require_whole
from heedmap.attribution.problem import by_shape
from heedmap.models.backbones.module.backbone import BoundModule, ModuleBackbone, own_outputs
from heedmap.models.backbones.module.lookups import vectors_of
from heedmap.models.core.device import device_of
from heedmap.models.data.files.reading import in_one_line
from heedmap.models.tasks.module.schema import ModuleInputs
from heedmap.models.tasks.module.sequences import InputSequence, Reader, asked_of, tensor_of

_Sequences = Mapping[str, InputSequence]  # by argument

_CAUSAL = re.compile(r"causal|ahead|subsequent|future")
_OF_TARGET = re.compile(r"tgt|trg|target|dec")


class Call:
    """The network with the arguments that are `given`, and with the others made as the example's were.

    It runs the network once, as its owner would, and keeps that `output`, also as a table of `scores`. An
    explanation also needs the `tables` that ids are looked up in, which take a pass before that one.
    """

    @torch.no_grad()
    def __init__(
        self,
        backbone: ModuleBackbone,
        example: Mapping[str, Any],
        readers: Mapping[str, Reader],
        given: Mapping[str, Any],
        stated: ModuleInputs,
        *,
        with_tables: bool = False,
    ) -> None:
        self.backbone, self.readers, self._example = backbone, readers, example
        self.sequences = {name: self._read(name, given[name], stated.about(name, list(readers))) for name in readers}
        self._others = {
            name: _like_example(name, given[name], example.get(name)) for name in given if name not in readers
        }
        for name, one in self.sequences.items():
            if one.padding is None and (shown := padding_shown(name, self.sequences, self._others)) is not None:
                self.sequences[name] = replace(one, padding=shown, may_pad=())
        self.remarks = in_one_line(note for one in self.sequences.values() for note in one.notes)

        slots = [reader.slot for reader in readers.values()]
        bound = BoundModule(backbone, slots, self._arguments(self.sequences, self._others))
        # `tables` names an id that the network lacks. On a GPU it must come first, or that id spoils every later pass.
        self.tables = bound.tables() if with_tables or device_of(backbone.network).type != "cpu" else {}
        try:
            self.output = bound.own_output()
        except InputError:
            bound.tables()
            raise
        self.scores = backbone.table(self.output)[0]  # [position, class]
        self.bound = replace(bound, position=self._position(stated.position))

    def taking(self, positions: Sequence[Tensor]) -> dict[str, Any]:
        """All of `forward`'s arguments, for these positions of each sequence."""
        # The padding is settled by now, and a deletion that leaves a repeat at the end does not reopen that.
        whole = {name: replace(one, may_pad=()) for name, one in self.sequences.items()}
        taken = dict(zip(whole, positions, strict=True))
        left = {name: replace(one, rows=one.rows[:, taken[name]]) for name, one in whole.items()}
        others = {name: _fitted(name, value, whole, left, taken) for name, value in self._others.items()}
        return self._arguments(left, others)

    def _read(self, name: str, value: Any, stated: ModuleInputs) -> InputSequence:
        is_alone = len(self.readers) == 1
        try:
            return replace(self.readers[name].read(value, stated), is_alone=is_alone)
        except Question as question:
            raise (question if is_alone else asked_of(name, question)) from None

    def _arguments(self, sequences: _Sequences, others: Mapping[str, Any]) -> dict[str, Any]:
        before = {name: reader.in_example for name, reader in self.readers.items()}
        arguments = {}
        for name in dict.fromkeys([*self._example, *others]):
            if name in sequences:
                arguments[name] = sequences[name].slot.arranged(sequences[name].rows)
            else:
                value = others[name] if name in others else remade(name, self._example[name], before, sequences)
                arguments[name] = value
        return self.backbone.copies(arguments)

    def _position(self, stated: int | None) -> int:
        """Where the output is read. By default that is the last position that is not padding."""
        count = len(self.scores)
        if stated is not None:
            require_whole("position", stated, -count, count - 1)
            return stated % count
        sequence = next((one for one in reversed(self.sequences.values()) if one.length == count > 1), None)
        if sequence is None:
            return count - 1
        # A network that predicts the next token is often given a repeated one, so here only zeros raise the doubt.
        is_in_doubt = sequence.holds(0)[-2:].all() and 0 in sequence.may_pad
        return (sequence if is_in_doubt else replace(sequence, may_pad=())).real_length() - 1


class Deletion:
    """Really deleting tokens: the network is given the shorter sequences, as `predict` would give them.

    A unit is a token, counted through the sequences in order. Some are anchors, which are never deleted: the padding,
    the ids that a tokenizer adds to any text, and the token at whose position the output is read.
    """

    @torch.no_grad()
    def __init__(self, call: Call) -> None:
        """Raises an InputError unless the network shows that it takes other lengths, down to the shortest."""
        self._call = call
        self._is_real = [~one.holds(one.padding) for one in call.sequences.values()]  # each [position]
        anchors = [
            ~real | torch.isin(one.rows.flatten(), torch.tensor(call.readers[name].vocabulary.frame))
            for (name, one), real in zip(call.sequences.items(), self._is_real, strict=True)
        ]
        self._read_along = [index for index in range(len(anchors)) if self._has_output_along(index)]
        for index in self._read_along:
            anchors[index][call.bound.position] = True
        self.is_anchor = torch.cat(anchors)  # [unit]
        shortest = self.run(call.bound, self.is_anchor[None])
        if len(self._read_along) > 1 or shortest.shape[1] != call.scores.shape[1] or shortest.isnan().any():
            raise InputError("Its outputs lose their meaning at another length.")

    @torch.no_grad()
    def run(self, bound: BoundModule, keep: Tensor) -> Tensor:
        """[batch, class]. Rows run together where they differ only in their ids."""
        shorter, emptied = zip(*(self._shortened(bound, flags) for flags in keep.cpu() | self.is_anchor), strict=True)

        def run(rows: list[int]) -> Iterable[Tensor]:
            if any(emptied[rows[0]]):
                return _blanked(shorter[rows[0]], emptied[rows[0]])
            return own_outputs([shorter[row] for row in rows])

        shapes = (row if any(emptied[row]) else _all_but_ids(one) for row, one in enumerate(shorter))
        return torch.stack(by_shape(run, shapes))

    def _shortened(self, bound: BoundModule, flags: Tensor) -> tuple[BoundModule, list[bool]]:
        """The call with only these units, and for each sequence whether nothing is left of it."""
        kept = flags.split([len(real) for real in self._is_real])
        # No network reads an empty sequence, or padding alone, so there the first token holds a place.
        emptied = [not (stays & real).any() for stays, real in zip(kept, self._is_real, strict=True)]
        for stays, real, is_empty in zip(kept, self._is_real, emptied, strict=True):
            stays[real.int().argmax()] |= is_empty
        arguments = self._call.taking([stays.nonzero().flatten() for stays in kept])
        position = int(kept[self._read_along[0]][: bound.position].sum()) if self._read_along else bound.position
        return replace(bound, arguments=arguments, position=position), emptied

    def _has_output_along(self, index: int) -> bool:
        """Whether there is an output for each position of this sequence, by a trial with a token less or more."""
        call, real = self._call, self._is_real[index].nonzero().flatten()
        times = [torch.ones(len(one), dtype=torch.long) for one in self._is_real]
        times[index][real[len(real) // 2] if len(real) else 0] = 0 if len(real) > 1 else 2
        trial = replace(call.bound, arguments=call.taking([torch.repeat_interleave(counts) for counts in times]))
        before, after = len(call.scores), call.backbone.table(trial.own_output()).shape[1]
        if before != after and (before, after) != (len(times[index]), int(times[index].sum())):
            raise InputError(f"Its outputs do not line up with the positions of {call.bound.slots[index].name}.")
        return before != after


def _all_but_ids(bound: BoundModule) -> tuple[object, ...]:
    """What two calls must share to run as one batch."""
    slots = {slot.name for slot in bound.slots}
    return bound.position, *(
        (value.shape, name in slots or value.cpu().double().numpy().tobytes())
        for name, value in bound.arguments.items()
        if isinstance(value, Tensor)
    )


def _blanked(bound: BoundModule, emptied: Sequence[bool]) -> Tensor:
    """[1, class], with the zero vector for a token that only holds a place."""
    tables = bound.tables().values()
    if not all(tables):
        raise InputError("It reads nothing of its shortest input.")
    return bound.run([vectors_of(used) * (not is_empty) for used, is_empty in zip(tables, emptied, strict=True)])


def _like_example(name: str, value: Any, example: Any) -> Any:
    """A list or an array becomes a tensor like the example's."""
    if isinstance(value, Tensor):
        return value.cpu()
    if not isinstance(example, Tensor) or value is None:
        return value
    tensor = tensor_of(name, value).to(example.dtype)
    if tensor.dim() == example.dim() - 1 and 1 in example.shape:
        return tensor.unsqueeze(example.shape.index(1))
    return tensor


# Masks and lengths


def padding_shown(key: str, sequences: _Sequences, others: Mapping[str, Any]) -> float | None:
    """What pads one of the sequences, where a mask or a length among the `others` sets some positions apart."""
    sequence = sequences[key]
    ends = sorted({float(sequence.rows[0, end, 0]) for end in (0, -1)}, key=abs)
    for name, value in others.items():
        if not isinstance(value, Tensor):
            continue
        alike = [one for one in sequences if _is_length(name, value) or sequences[one].length == value.numel()]
        if _named_for(name, alike) != [key]:
            continue
        if _is_length(name, value):
            apart = [torch.arange(sequence.length) >= int(value)]
        elif value.dtype == torch.bool or re.search("mask|pad", name):
            apart = [(value.flatten() == one).cpu() for one in value.unique()]
        else:
            continue
        for end in ends:
            if not (is_end := sequence.holds(end)).all() and any(map(is_end.equal, apart)):
                return end
    return None


def remade(name: str, value: Any, before: _Sequences, after: _Sequences) -> Any:
    """An argument that went with the sequences `before` a change, made in the same way for those `after` it.

    An axis that was as long as a sequence belongs to it, and so does a length that equalled its own. The example's mask
    is never simply lent to another input, whose padding lies elsewhere.
    """
    if all(_same(before[key], after[key]) for key in before):
        return value
    if not isinstance(value, Tensor):
        _require_no_length(name, value, before, after)
        return value
    if _is_length(name, value):
        real = {key: one.real_length() for key, one in before.items()}
        owner = _owner(name, int(value), before, after) or _owner(name, int(value), before, after, real)
        made = torch.full_like(value, after[owner].real_length()) if owner else None
    elif value.numel() > 1:
        made = _mask(name, value, before, after)
    else:
        _require_no_length(name, value, before, after)
        if value.dim() and re.search("mask|pad|pos", name) and (owner := _owner(name, 1, before, after)):
            made = _from_one_position(name, value, before[owner], after[owner])
        else:
            made = None if "len" in name else value
    if made is None:
        raise InputError(
            f"Give {name} too. The example's belongs to the example, and cannot be worked out for this input."
        )
    return made


def _fitted(name: str, given: Any, whole: _Sequences, left: _Sequences, taken: Mapping[str, Tensor]) -> Any:
    """An argument that came with the `whole` input, for what is `left`: the positions `taken` from each sequence."""
    size = given.numel() if isinstance(given, Tensor) else 0
    if size > 1 and not any(one.length in given.shape for one in whole.values()):
        return given
    with suppress(InputError):
        return remade(name, given, whole, left)
    if size > 1 and size in given.shape and "pos" not in name and (owner := _owner(name, size, whole, left)):
        return given.index_select(given.shape.index(size), taken[owner].to(given.device))  # as a token's segment does
    raise InputError(f"What {name} would be at another length cannot be worked out.")


def _require_no_length(name: str, example: object, before: _Sequences, after: _Sequences) -> None:
    """A whole number that was a sequence's length, or its last index, may be that or a setting such as a horizon."""
    number = example.item() if isinstance(example, Tensor) else example
    if not isinstance(number, int) or number < 2:
        return
    meanings = {"length": 0, "last index": 1} if isinstance(example, Tensor) else {"length": 0}
    for (key, one), (meaning, less) in product(before.items(), meanings.items()):
        if number + less == one.real_length():
            new = after[key].real_length() - less
        else:
            new = after[key].length - less if number + less == one.length else number
        if new != number:
            choices = {f"{name} is the {meaning} of {key}, {new}": new, f"{name} stays {number}": number}
            raise Question(f"The example's {name} is {number}, as is the {meaning} of its {key}.", name, choices)


def _mask(name: str, example: Tensor, before: _Sequences, after: _Sequences) -> Tensor | None:
    """A causal mask, one with an entry for each position, or one that is the same everywhere. None for any other."""
    keys = [_owner(name, size, before, after) if size > 1 else None for size in example.shape]
    shape = [after[key].length if key else size for key, size in zip(keys, example.shape, strict=True)]
    owner, first = next(filter(None, reversed(keys)), None), example.flatten()[0]
    if owner and example.dim() > 1 and keys[-2:] == [owner, owner] and _is_causal(example):
        return _causal(after[owner].length, first, example.flatten()[1]).repeat(*shape[:-2], 1, 1)
    if owner and example.numel() == before[owner].length:
        made = _by_position(name, example.flatten(), before[owner], after[owner])
        return None if made is None else made.reshape(shape)
    # With a batch axis, a mask that hid nothing may have been made from the padding, of which the example had none.
    is_of_padding = owner and example.dim() > 2 and "mask" in name and after[owner].is_padding().any()
    return first.repeat(shape) if (example == first).all() and not is_of_padding else None


def _by_position(name: str, example: Tensor, before: InputSequence, after: InputSequence) -> Tensor | None:
    """A padding mask, or the positions' numbers."""
    may_count = not example.is_floating_point() and (len(example) > 2 or "pos" in name)
    if may_count and example.long().equal(torch.arange(len(example))):
        return torch.arange(after.length).to(example)
    real, padded = example[~before.is_padding()].unique(), example[before.is_padding()].unique()
    if len(real) != 1 or len(padded) > 1:
        return None
    if not (is_padding := after.is_padding()).any():
        return real.repeat(after.length)
    if len(padded):
        return torch.where(is_padding, padded, real)
    # The example had no padding, so what marks it is known only as the opposite of a flag.
    if real.dtype == torch.bool:
        return is_padding != real
    return (~is_padding).to(real) if real == 1 else None


def _from_one_position(name: str, example: Tensor, before: InputSequence, after: InputSequence) -> Tensor | None:
    """A mask for one position hides nothing, so only its name tells what it would hide in a longer sequence."""
    seen = example.flatten()[0]
    if after.length == 1:
        return example
    if re.search("pad|pos|attention_mask", name):
        made = _by_position(name, example.flatten(), before, after)
        return None if made is None else made.reshape(*example.shape[:-1], -1)
    # A target's mask that marks what is kept, and has no axis to spare for the queries, may be one of padding.
    if not _CAUSAL.search(name) and (not _OF_TARGET.search(name) or (seen and example.dim() < 3)):
        return None
    hidden = -torch.inf if seen.is_floating_point() and not seen else not seen
    return _causal(after.length, seen, torch.full_like(seen, hidden)).repeat(*example.shape[:-2], 1, 1)


def _owner(
    name: str, length: int, before: _Sequences, after: _Sequences, lengths: Mapping[str, int] | None = None
) -> str | None:
    """The sequence that had this length in the example. Of several, the one that the argument is named for."""
    alike = [key for key in before if (lengths[key] if lengths else before[key].length) == length]
    named = _named_for(name, alike)
    if len(named) > 1 and not all(_same(after[key], after[named[0]]) for key in named):
        raise InputError(f"Give {name} too. The example does not show whether it goes with {' or '.join(named)}.")
    return next(iter(named), None)


def _named_for(name: str, keys: list[str]) -> list[str]:
    """Those of the sequences that an argument such as `src_mask` is named for, or else all of them."""
    return [key for key in keys if key[:3] in name] or (keys[:1] if "memory" in name else keys)


def _is_length(name: str, value: Tensor) -> bool:
    return value.numel() == 1 and not value.is_floating_point() and "len" in name


def _causal(length: int, seen: Tensor, hidden: Tensor) -> Tensor:
    return torch.where(torch.ones(length, length, dtype=torch.bool).triu(1), hidden, seen)


def _is_causal(mask: Tensor) -> bool:
    seen, hidden = mask.flatten()[:2]
    return bool(seen != hidden and (mask == _causal(mask.shape[-1], seen, hidden)).all())


def _same(first: InputSequence, second: InputSequence) -> bool:
    ours, theirs = first.rows.double(), second.rows.double()
    is_padded_alike = first.holds(first.padding).equal(second.holds(second.padding))
    return ours.shape == theirs.shape and torch.allclose(ours, theirs, rtol=1e-6, atol=0) and is_padded_alike
