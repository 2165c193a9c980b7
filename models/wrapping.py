"""Explaining a model that is already in the user's memory."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from heedmap.attribution.errors import InputError
from heedmap.attribution.problem import Problem
from heedmap.models.device import on_supported_device
from heedmap.models.families import hub_family
from heedmap.models.scrambling import scrambled_copy
from heedmap.models.task import Task

Builder = Callable[..., Problem]  # (network, **inputs)
Reference = Callable[..., Tensor]  # (network, **inputs) -> the model's own scores, one per target


def wrap(
    model: nn.Module,
    tokenizer: Any = None,
    *,
    problem: Builder | None = None,
    reference: Reference | None = None,
    example: Mapping[str, Any] | None = None,
    class_names: Sequence[str] | None = None,
    returns: str | None = None,
    name: str | None = None,
) -> Task[Any]:
    """A Hugging Face model with its tokenizer, a PyG network, or any module with `problem(network, **inputs)`.

    The model is left as it was found. With `example` inputs, the self-test runs now and `methods` lists what applies;
    otherwise it runs on the first input. `reference(network, **inputs)` gives the model's own scores to test against.
    `returns` says what a classifier's or a graph network's outputs are, where Heedmap would mistake them:
    logits, log_probabilities, probabilities, label_logits, label_probabilities (independent labels) or values.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"wrap takes a PyTorch module, not {type(model).__name__}.")
    name = name or type(model).__name__
    model = on_supported_device(model)
    task: Task[Any]
    if problem is not None and returns is not None:
        raise InputError("problem= gives its own scores. Leave returns out.")
    if problem is not None:
        task = CustomTask(name, model, problem, reference)
    elif tokenizer is not None:
        task = _from_transformers(model, tokenizer, name, returns)
    elif _passes_messages(model):
        from heedmap.models.tasks.graph.loading import from_pyg  # imports PyG

        task = from_pyg(model, name, class_names, returns)
    else:
        raise InputError(f"Give wrap {name}'s tokenizer, or problem=, a function that builds its heedmap.Problem.")
    task.is_wrapped = True
    if example is not None:
        task.methods = task.study(**example).methods
    return task


class CustomTask(Task[Mapping[str, Any]]):
    task = "custom"

    def __init__(self, name: str, network: nn.Module, build: Builder, reference: Reference | None) -> None:
        super().__init__(name, network)
        self._build = build
        self._reference = reference
        self._tested = False

    def _predict(self, **inputs: Any) -> Mapping[str, Any]:
        problem = self.problem(**inputs)
        scores = {target.label: score for target, score in zip(problem.targets, problem.scores.tolist(), strict=True)}
        return problem.case.prediction or scores

    def _problem(self, **inputs: Any) -> Problem:
        built = self._build(self.network, **inputs)
        if not isinstance(built, Problem):
            raise InputError(f"problem= must return a heedmap.Problem, not {type(built).__name__}.")
        if not self._tested:
            self._self_test(built, inputs)
            self._tested = True
        if built.scrambled is not None:
            return built
        return replace(built, scrambled=lambda seed: self._build(scrambled_copy(self.network, seed), **inputs))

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
        if not problem.trace.scores.requires_grad:
            raise self._failure("no gradient reaches the inputs; score must not detach them or use no_grad")

    def _failure(self, cause: str) -> InputError:
        return InputError(f"{self.name} failed its self-test: {cause}.")


def _close(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, rtol=1e-3, atol=1e-4)


def _from_transformers(model: Any, tokenizer: Any, name: str, returns: str | None) -> Task[Any]:
    kinds = (kind.__name__ for kind in type(model).__mro__)  # so that a user's subclass counts as its parent
    both = getattr(getattr(model, "config", None), "is_encoder_decoder", False)
    named = [hub_family(kind, is_encoder_decoder=False) for kind in kinds] + [hub_family("", is_encoder_decoder=both)]
    found = [match[0] for match in named if match and hasattr(model, "config")]
    if not found:
        raise InputError(f"{name} is not a question-answering, generation or classification model. Pass problem=.")
    from_hub, stated = found[0].part("loading", "from_hub"), {} if returns is None else {"returns": returns}
    if stated and "returns" not in inspect.signature(from_hub).parameters:
        raise InputError(f"{name} is a {found[0].name} model, whose outputs are always logits. Leave returns out.")
    task: Task[Any] = from_hub(model, tokenizer, name, **stated)
    return task


def _passes_messages(model: nn.Module) -> bool:
    # A PyG network cannot exist unless PyG has been imported, so other users are spared that import.
    geometric = sys.modules.get("torch_geometric.nn")
    return geometric is not None and any(isinstance(module, geometric.MessagePassing) for module in model.modules())
