"""A task from any PyTorch module and one example of its arguments."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from heedmap.attribution.errors import InputError
from heedmap.models.backbones.module.backbone import BoundModule, ModuleBackbone, Slot
from heedmap.models.readouts import Outputs
from heedmap.models.task import frozen
from heedmap.models.tasks.module.example import candidates, named_example, single_example, slots_of, with_output_layout
from heedmap.models.tasks.module.sequences import Reader
from heedmap.models.tasks.module.task import ModuleTask
from heedmap.models.tasks.module.vocabulary import Vocabulary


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
) -> ModuleTask:
    """The arguments are those of `heedmap.wrap`."""
    if any(isinstance(module, torch.jit.ScriptModule) for module in network.modules()):
        raise InputError(f"{name} is TorchScript, whose insides cannot be followed. Wrap the module that it came from.")
    network = dict(network.named_children()).get("_orig_mod", network)  # the module inside torch.compile
    example, by_order = named_example(network, example, name)
    backbone = ModuleBackbone(network, name, by_order, output)
    names = candidates(example, attribute, name)
    floats = [key for key in names if example[key].is_floating_point()]
    features = _for_each(feature_names, floats[:1], floats, "feature_names", "numbers")
    with frozen(network), torch.no_grad():
        example = single_example(backbone, example, names[0])
        slots = slots_of(backbone, example, names, features)
        if attribute is not None and (lost := set(names) - {slot.name for slot in slots}):
            raise InputError(f"{min(lost)} holds whole numbers that reach no nn.Embedding. Leave it out of attribute.")
        bound = BoundModule(backbone, slots, {key: backbone.placed(value) for key, value in example.items()})
        tables, returned = bound.tables(), bound.own_output()
    vocabularies = {
        key: Vocabulary(source) for key, source in _for_each(vocabulary, tables, tables, "vocabulary", "tokens").items()
    }
    readers = [
        Reader(slot, example[slot.name], vocabularies.get(slot.name, Vocabulary()), _features(slot, example, features))
        for slot in slots
    ]
    padding = {
        reader.slot.name: _first_known(
            *(table.padding for table in tables[reader.slot.name]), reader.vocabulary.padding
        )
        for reader in readers
        if reader.slot.is_tokens
    }
    lengths = [slot.rows(example[slot.name]).shape[1] for slot in slots]
    backbone = with_output_layout(backbone, returned, lengths, 0 if class_names is None else len(class_names))
    scores = backbone.table(returned)[0]
    outputs = _outputs(scores, class_names, returns or _returns(scores), list(vocabularies.values()))
    return ModuleTask(backbone, example, readers, padding, outputs, per_position=len(scores) > 1 or returned.dim() > 2)


def _for_each(given: Any, usual: Any, allowed: Any, option: str, kind: str) -> dict[str, Any]:
    """An option is one value for the `usual` arguments, or a dict by argument."""
    if given is None:
        return {}
    if not allowed:
        raise InputError(f"{option} is for {kind}, and the example has none. Leave it out.")
    is_by_argument = isinstance(given, Mapping) and given and set(given) <= set(allowed)
    return dict(given) if is_by_argument else dict.fromkeys(usual, given)


def _first_known(*tokens: int | None) -> int | None:
    return next((token for token in tokens if token is not None), None)


def _features(slot: Slot, example: Mapping[str, Any], features: Mapping[str, Sequence[str]]) -> list[str]:
    if slot.name not in features:
        return []
    counts = {slot.features} if "f" in slot.axes else {1, example[slot.name].numel()}
    names = [] if isinstance(features[slot.name], str) else list(map(str, features[slot.name]))
    if len(set(names)) != len(names) or len(names) not in counts:
        raise InputError(
            f"{slot.name} has {max(counts)} features, so feature_names must list that many different names."
        )
    return names


def _returns(scores: Tensor) -> str:
    """Logits, unless the example's outputs [position, class] show otherwise."""
    if scores.shape[1] == 1:
        return "values"
    if (scores >= 0).all() and (scores.sum(dim=1) - 1).abs().max() < 1e-3:
        return "probabilities"
    return "log_probabilities" if scores.logsumexp(dim=1).abs().max() < 1e-4 else "logits"


def _outputs(scores: Tensor, names: Sequence[str] | None, returns: str, vocabularies: Sequence[Vocabulary]) -> Outputs:
    count = 2 if scores.shape[1] == 1 and Outputs((), returns).compete else scores.shape[1]
    if names is not None:
        if isinstance(names, str) or not len({*map(str, names)}) == len(names) == count:
            hint = ' For one logit of two classes, add returns="logits".' if count == 1 else ""
            raise InputError(
                f"The network has {count} outputs, so class_names must list {count} different names.{hint}"
            )
        return Outputs(list(map(str, names)), returns)
    # A network that scores every token is predicting one.
    vocabulary = next((one for one in reversed(vocabularies) if one.size == count), Vocabulary())
    tokens = [vocabulary.name(index) for index in range(count)]
    totals = Counter(tokens)
    return Outputs([f"{token} ({at})" if totals[token] > 1 else token for at, token in enumerate(tokens)], returns)
