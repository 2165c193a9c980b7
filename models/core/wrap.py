"""Explaining a model that is already in the user's memory."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from heedmap.attribution.errors import InputError
from heedmap.attribution.options import OPTIONS
from heedmap.attribution.problem import Problem
from heedmap.models.backbones.module.backbone import parameters_of
from heedmap.models.core.encoded import scrambled_copy
from heedmap.models.core.model import Model
from heedmap.models.core.registry import BARE_ENCODER, TASKS, hub_task
from heedmap.models.core.schema import AnyInputs
from heedmap.models.tasks.classify.function import FunctionModel, TextFunction
from heedmap.models.tasks.module.example import from_module

_Builder = Callable[..., Problem]  # (network, **inputs)
_Reference = Callable[..., Tensor]  # (network, **inputs) -> the model's own scores, one per target

# The kinds of model, as messages name them.
_MODULE, _PYG = "a module with an example of its forward's arguments", "a PyG network"
_HUGGING_FACE, _PROBLEM = "a Hugging Face model, whose config.id2label names any classes", "a network with problem="
_FUNCTION = "a function of texts"


def wrap(
    model: nn.Module | TextFunction,
    tokenizer: Any = None,
    *,
    problem: _Builder | None = None,
    reference: _Reference | None = None,
    example: Mapping[str, Any] | None = None,
    class_names: Sequence[str] | None = None,
    returns: str | None = None,
    name: str | None = None,
    vocabulary: Any = None,
    feature_names: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    output: str | int | None = None,
    attribute: Sequence[str] | None = None,
    channels_first: bool | Mapping[str, bool] | None = None,
    padding_value: float | str | Mapping[str, float | str] | None = None,
    level: str | None = None,
    featuriser: Callable[[str], Any] | None = None,
) -> Model[Any, Any]:
    """Make a model that is in memory explainable. It is left as it was found.

        model = heedmap.wrap(network, example={"tokens": ids}, vocabulary=words, class_names=["bad", "good"])
        print(model.explain(ids))
        print(heedmap.wrap(pipeline.predict_proba).explain("A dull film."))

    Args:
        model: Any PyTorch module with an `example`, a PyG network, or a Hugging Face model. Or any function from a
            list of texts to a score, or a row of scores, for each.
        tokenizer: A Hugging Face model's tokenizer, or its processor.
        example: One input, by the names of `forward`'s arguments, or of `explain`'s for the other kinds of model.
            With it the self-test runs now and `methods` lists what applies; otherwise that waits for the first input.
        class_names: A name for each output. Without `returns`, they state that the outputs are about classes.
        name: What results and messages call the model. By default, the name of its class or function.
        returns: What the outputs are: logits, log_probabilities, probabilities, label_logits, label_probabilities
            (independent labels) or values. Where nothing states or proves that, a `Question` asks for it.
        vocabulary: The tokens in the order of their ids, a dict of the two, or a tokenizer; or one for each argument.
        feature_names: For a sequence of numbers; or a list for each such argument.
        output: The key or index of the scores, where `forward` returns several things.
        attribute: The arguments that get values. By default, all tensors but masks, lengths and positions.
        channels_first: Whether numbers go in as [batch, feature, time], where the network does not show that.
        padding_value: The token id or the number that pads a sequence, or "none"; or one for each argument.
        level: What a PyG network predicts about: a node (the default), a link or a graph.
        featuriser: For `smiles=`, a function from a SMILES string to a PyG `Data`. By default, PyG's `from_smiles`.
        problem: For inputs of other kinds, a function `(network, **inputs)` that builds a `Problem`.
        reference: With `problem`, a function `(network, **inputs)` that gives the model's own scores to test against.
    """
    if not callable(model):
        instead = "Give its predict_proba." if hasattr(model, "predict_proba") else ""
        raise InputError(f"wrap takes a PyTorch module or a function, not {type(model).__name__}. {instead}".strip())
    if type(model).__module__.startswith("sentence_transformers."):
        raise InputError("Save a sentence-transformers model, and give its folder to heedmap.load.")
    name, kind = name or _name_of(model), _kind_of(model, tokenizer, problem, example)
    options: dict[str, tuple[Any, list[str]]] = {  # each with the kinds of model that take it
        "tokenizer": (tokenizer, [_HUGGING_FACE, _MODULE, _PROBLEM]),
        "problem": (problem, [_PROBLEM]),
        "reference": (reference, [_PROBLEM]),
        "class_names": (class_names, [_MODULE, _PYG, _FUNCTION]),
        "returns": (returns, [_MODULE, _PYG, _HUGGING_FACE, _FUNCTION]),
        "output": (output, [_MODULE, _PYG]),
        "vocabulary": (tokenizer if kind == _MODULE and vocabulary is None else vocabulary, [_MODULE]),
        "feature_names": (feature_names, [_MODULE]),
        "attribute": (attribute, [_MODULE]),
        "channels_first": (channels_first, [_MODULE]),
        "padding_value": (padding_value, [_MODULE]),
        "level": (level, [_PYG]),
        "featuriser": (featuriser, [_PYG]),
    }
    for option, (value, kinds) in options.items():
        if value is not None and kind not in kinds:
            raise InputError(f"{option} is for {' or '.join(kinds)}. Leave it out, since {name} is wrapped as {kind}.")

    wrapped: Model[Any, Any]
    if not isinstance(model, nn.Module):
        wrapped = FunctionModel(name, model, returns, class_names, example)
        example = {"text": example} if isinstance(example, str) else example
    elif problem is not None:
        wrapped = _CustomModel(name, model, problem, reference, example or {})
    elif kind == _HUGGING_FACE:
        wrapped = _from_transformers(model, tokenizer, name, returns)
    elif kind == _PYG:
        from heedmap.models.tasks.graph.wrapped import WrappedGraphModel  # imports PyG

        wrapped = WrappedGraphModel(name, model, class_names, returns, level or "node", featuriser, output)
    else:
        own = {option: value for option, (value, kinds) in options.items() if kind in kinds and option != "tokenizer"}
        wrapped = from_module(model, name, example, **own)
        example = {"inputs": wrapped.example}
    wrapped.is_wrapped = True
    if example is not None:
        wrapped.methods = wrapped.study(**example).methods
    return wrapped


def _name_of(model: Any) -> str:
    """That of a function, or of the class of an object or of a method's owner."""
    return model.__name__.strip("<>") if inspect.isfunction(model) else type(getattr(model, "__self__", model)).__name__


def _kind_of(model: Any, tokenizer: Any, problem: _Builder | None, example: Any) -> str:
    if not isinstance(model, nn.Module):
        return _FUNCTION
    if problem is not None:
        return _PROBLEM
    # A PyG network cannot exist unless PyG has been imported, so other users are spared that import.
    geometric = sys.modules.get("torch_geometric.nn")
    if geometric and any(isinstance(module, geometric.MessagePassing) for module in model.modules()):
        return _PYG if tokenizer is None else _HUGGING_FACE
    return _MODULE if tokenizer is None or _is_for_forward(model, example) else _HUGGING_FACE


def _is_for_forward(model: nn.Module, example: Any) -> bool:
    """With a tokenizer, an example of text is for a Hugging Face task, and one of tensors is for `forward` itself."""
    is_named = isinstance(example, Mapping)
    if example is None or (hasattr(model, "config") and not (is_named and set(example) <= set(parameters_of(model)))):
        return False
    return not all(isinstance(value, str) for value in (example.values() if is_named else [example]))


def _from_transformers(model: Any, tokenizer: Any, name: str, returns: str | None) -> Model[Any, Any]:
    """As the task that its class names, or else as an encoder with a decoder, or as a bare encoder."""
    # Imported here, since transformers takes seconds and other kinds of model do not need it.
    from heedmap.models.backbones.hugging_face.loading import continues_text, tokenizer_for

    kinds = (kind.__name__ for kind in type(model).__mro__)  # so that a user's subclass counts as its parent
    both = getattr(getattr(model, "config", None), "is_encoder_decoder", False)
    named = [hub_task(kind, is_encoder_decoder=False) for kind in kinds] + [hub_task("", is_encoder_decoder=both)]
    if getattr(model, "main_input_name", None) == "input_ids" and model.base_model is model:
        named.append(hub_task(BARE_ENCODER, is_encoder_decoder=False))
    found = [match[0] for match in named if match and hasattr(model, "config")]
    if not found and continues_text(type(model), getattr(model, "config", None)):
        found = [TASKS["seq2seq"]]
    if not found:
        raise InputError(
            f"{name} has no head that Heedmap knows. Give wrap an example of its forward's arguments, or problem=."
        )
    from_hub, stated = found[0].model_class.from_hub, {} if returns is None else {"returns": returns}
    if stated and "returns" not in inspect.signature(from_hub).parameters:
        raise InputError(f"{name} is a {found[0].name} model, whose outputs are always logits. Leave returns out.")
    reader = tokenizer if found[0].name == "image" else tokenizer_for(model, tokenizer)
    wrapped: Model[Any, Any] = from_hub(model, reader, name, **stated)
    return wrapped


class _CustomModel(Model[AnyInputs, Mapping[str, Any]]):
    """A network with a function of its owner's that builds each input's `Problem`."""

    task = "custom"

    def __init__(
        self, name: str, network: nn.Module, build: _Builder, reference: _Reference | None, example: Mapping[str, Any]
    ) -> None:
        super().__init__(name, network)
        self.example = example  # which its form in the app opens on
        self._build = build
        self._reference = reference
        self._tested = False

    @property
    def main_inputs(self) -> list[str]:
        """The first that its function takes after the network, or else the first of the example."""
        taken = [*inspect.signature(self._build).parameters.values()][1:]
        named = [one.name for one in taken if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
        return [name for name in [*named, *self.example][:1] if name.isidentifier() and name not in OPTIONS]

    def _predict(self, inputs: AnyInputs) -> Mapping[str, Any]:
        problem = self.problem(**dict(inputs))
        scores = {target.label: score for target, score in zip(problem.targets, problem.scores.tolist(), strict=True)}
        return problem.case.prediction or scores

    def _problem(self, given: AnyInputs) -> Problem:
        inputs = dict(given)
        built = self._build(self.network, **inputs)
        if not isinstance(built, Problem):
            raise InputError(f"problem= must return a heedmap.Problem, not {type(built).__name__}.")
        if not self._tested:
            self._self_test(built, inputs)
            self._tested = True

        def scrambled(seed: int) -> Problem:
            twin = scrambled_copy(self.network, seed)
            return replace(self._build(twin, **inputs), network=twin)

        return replace(built, network=self.network, scrambled=built.scrambled or scrambled)

    def _self_test(self, problem: Problem, inputs: Mapping[str, Any]) -> None:
        """Catch the mistakes in a score function that would give a plausible but wrong explanation."""
        with torch.no_grad():
            alone = [problem.score(*problem.inputs), problem.score(*problem.baselines)]
            if not isinstance(alone[0], Tensor) or alone[0].shape != (1, len(problem.targets)):
                shape = list(getattr(alone[0], "shape", ()))
                raise self._failure(f"score must return [batch, {len(problem.targets)}], but gave {shape} for one row")
            if not _close(alone[0], problem.score(*problem.inputs)):
                raise self._failure("score gives another value each time; take the randomness out of it")
            together = problem.score(*map(torch.cat, zip(problem.inputs, problem.baselines, strict=True)))
            if not _close(torch.cat(alone), together):
                raise self._failure("score gives other values in a batch than alone; keep its rows independent")
            if self._reference is not None:
                own = torch.as_tensor(self._reference(self.network, **inputs)).to(alone[0]).reshape(1, -1)
                if not _close(own, alone[0]):
                    raise self._failure(f"score gives {alone[0][0].tolist()}, but the model's own is {own[0].tolist()}")
        if not problem.trace.output.requires_grad:
            raise self._failure("no gradient reaches the inputs; score must not detach them or use no_grad")

    def _failure(self, cause: str) -> InputError:
        return InputError(f"{self.name} failed its self-test: {cause}.")


def _close(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, rtol=1e-3, atol=1e-4)
