"""What a model of any task offers: predictions, problems and explanations."""

import inspect
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import wraps
from pathlib import Path
from types import MappingProxyType
from typing import Any, Generic, TypeVar, cast

import torch
from torch import nn

from heedmap.attribution.arguments import Argument, titled
from heedmap.attribution.catalogue import DEFAULT_CHECK, DEFAULT_METHOD, MEANING, METHODS, Checking, MethodChoice
from heedmap.attribution.errors import InputError, require_choice
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.internals.network import Internals
from heedmap.attribution.options import OPTIONS, Options
from heedmap.attribution.probe import Trace
from heedmap.attribution.problem import Problem
from heedmap.attribution.provenance import Origin
from heedmap.attribution.study import Study
from heedmap.models.core.checkpoint import Checkpoint
from heedmap.models.core.device import device_of, memory_reported
from heedmap.models.core.fingerprint import checksums_of, setup_hash, weights_hash
from heedmap.models.core.lock import held
from heedmap.models.core.registry import task_named
from heedmap.models.core.schema import AnyInputs, Inputs
from heedmap.models.data.files.source import Upload

Given = TypeVar("Given", bound=Inputs)
Predicted = TypeVar("Predicted")
Method = TypeVar("Method", bound=Callable[..., Any])


class _OwnHelp:
    def __init__(self, method: Callable[..., Any]) -> None:
        self.method = method

    def __get__(self, model: "Model[Any, Any] | None", owner: type) -> Callable[..., Any]:
        if model is None:
            return self.method

        @wraps(self.method)
        def bound(*main: Any, **arguments: Any) -> Any:
            return self.method(model, *main, **arguments)

        bound.__signature__ = _signature(model)  # type: ignore[attr-defined]
        bound.__doc__ = f"{inspect.getdoc(self.method)}\n\n{_meanings(model)}"
        return bound


def with_own_help(method: Method) -> Method:
    """Have `help` and a notebook show a method with the arguments of the very model that it is bound to."""
    return cast(Method, _OwnHelp(method))


class Model(ABC, Generic[Given, Predicted]):
    """A network that Heedmap can explain, as `heedmap.load` and `heedmap.wrap` give it.

        model = heedmap.load("qanet")
        print(model.explain("When did the mill open?", "The mill by the river opened in 1851."))

    A subclass names its row of `TASKS` as `task`, and implements `_predict` and `_problem` on that row's inputs. The
    constructor changes nothing in the network: whatever a run needs (eval mode, frozen parameters) is set for that run
    and put back, so a user's own model is left as it was found.
    """

    task: str
    address: str | None = None  # of the server that its inputs are sent to, if it is behind one
    baselines: Mapping[str, str] = MappingProxyType({})  # each choice of `baseline=`, default first, and what it is

    def __init__(self, name: str, network: nn.Module) -> None:
        self.name = name
        self.network = network
        self.token = uuid.uuid4().hex  # tells loaded models apart in a cache key, without keeping them in memory
        self.methods: list[str] | None = None  # those that apply, once `wrap` has tried an example
        self.is_wrapped = False  # its owner holds the network, and may train it further
        self.source: str | Path | Upload | None = None  # what `load` made it from
        self._hashed: tuple[list[int], str] | None = None

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, name: str) -> "Model[Any, Any]":
        """A task whose models Heedmap trains overrides this."""
        raise InputError(f"This checkpoint is for an unknown task, {checkpoint.task!r}. Upgrade Heedmap.")

    @classmethod
    def from_hub(cls, network: Any, tokenizer: Any, name: str) -> "Model[Any, Any]":
        """A task whose row lists Hugging Face architectures overrides this."""
        raise InputError(f"Heedmap has no Hugging Face models for the task {cls.task!r}.")

    def __repr__(self) -> str:
        return f"<Heedmap {self.task} model {self.name!r} on {self.device}>"

    @property
    def device(self) -> torch.device:
        return device_of(self.network)

    @property
    def tasks(self) -> "Mapping[str, Model[Any, Any]]":
        """By task, all that this model does. A chat model both continues a prompt and answers from documents."""
        return {self.task: self}

    def task_for(self, inputs: Collection[str]) -> "Model[Any, Any]":
        """The one among `tasks` that takes inputs of these names."""
        return self

    def predict(self, /, *main: Any, **inputs: Any) -> Predicted:
        """The prediction alone, with its `warnings`.

            model.predict("A dull film.").label

        Args:
            main: The main inputs, without their names.
            inputs: The others, which `help(model.explain)` lists.
        """
        inputs = self._named(main, inputs)
        model = self.task_for(inputs)
        declared = task_named(model.task).arguments.values()
        if forced := [one.name for one in declared if one.forces_output and inputs.get(one.name) is not None]:
            raise InputError(f"predict gives the model's own {forced[0]}. Give {forced[0]}= to explain instead.")
        with model.running(), torch.no_grad():
            return model._predict(model._typed(inputs))

    def problem(self, **inputs: Any) -> Problem:
        """The input as methods and checks see it. Use the problem inside `running()`."""
        model = self.task_for(inputs)
        with model.running(), torch.inference_mode(False), torch.enable_grad():
            return model._problem(model._typed(inputs))

    def counterpart(self, internals: Internals, inputs: Mapping[str, Any], changes: Mapping[str, Any]) -> Internals:
        """Another input, to take activations from: `inputs`, whose internals are given, with `changes`."""
        return replace(internals, first=self._counterpart(internals.first.encoded, inputs, changes))

    def study(self, /, *main: Any, **inputs: Any) -> Study:
        """One input, for asking several questions that share their forward passes.

            study = model.study("A dull film.")
            result = study.compare(study.explain())

        Args:
            main: The main inputs, without their names.
            inputs: The others, as for `explain`.
        """
        inputs = self._named(main, inputs)
        return Study(self.task_for(inputs), inputs)

    @with_own_help
    def explain(
        self, /, *main: Any, method: MethodChoice = DEFAULT_METHOD, check: Checking = DEFAULT_CHECK, **arguments: Any
    ) -> Explanation:
        """Explain one prediction, and test that on the model. Print the result to read it.

        For example, on a classifier of texts: model.explain("A dull film.", method="integrated_gradients", steps=32)
        """
        inputs, options = split_arguments(arguments)
        return self.study(*main, **inputs).explain(method, check=check, **options)

    @property
    def inputs(self) -> Mapping[str, Argument]:
        """What its task takes, with this model's own choices."""
        return {
            name: replace(one, choices=titled(getattr(self, one.choices_from, ()))) if one.choices_from else one
            for name, one in task_named(self.task).arguments.items()
        }

    @property
    def arguments(self) -> dict[str, Argument]:
        """All that `explain` takes: the inputs, and then the method and its options."""
        method = replace(OPTIONS["method"], choices=titled(self.methods or METHODS))
        return {**self.inputs, **OPTIONS, "method": method}

    @property
    def main_inputs(self) -> list[str]:
        """Those that may come first without their names: the first, and the next if it is a text too."""
        first, *others = task_named(self.task).arguments.values()
        return [first.name, *(one.name for one in others[:1] if one.text)]

    @property
    def defaults(self) -> dict[str, str]:
        """The baseline and the score that values are about unless others are named, where the task has a choice."""
        return {name: next(iter(one.choices)) for name in MEANING if (one := self.inputs.get(name)) and one.choices}

    @property
    def required_inputs(self) -> list[str]:
        return [name for name, argument in self.inputs.items() if argument.required]

    @property
    def takes_any_input(self) -> bool:
        return issubclass(task_named(self.task).inputs, AnyInputs)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Hold the network's lock, with it ready to explain. Others get turns at each progress report."""
        with held(self.network, self._prepared), memory_reported(self.name):
            yield

    @property
    def origin(self) -> Origin:
        checksums = checksums_of(self.network, whole=self.is_wrapped)
        if self._hashed is None or self._hashed[0] != checksums:
            with self.running():  # offloaded weights are fetched into the network
                self._hashed = checksums, weights_hash(self.network)
        return Origin(self.task, self.name, {"weights_sha256": self._hashed[1]})

    def setup_sha256(self) -> str:
        """A hash of all else that makes this model what it is. It is too slow to take for every result."""
        with self.running():
            return setup_hash(self, self.network)

    @abstractmethod
    def _predict(self, inputs: Given) -> Predicted: ...

    @abstractmethod
    def _problem(self, inputs: Given) -> Problem: ...

    def _counterpart(self, encoded: Any, inputs: Mapping[str, Any], changes: Mapping[str, Any]) -> Trace[Any]:
        """A task overrides this where what is explained, such as an answer, might not be found after the changes."""
        other = self.problem(**{**inputs, **changes}).with_maps().internals
        assert other is not None
        return other.first

    def _prepared(self) -> AbstractContextManager[object]:
        """Any further change that the network needs while it is in use."""
        return nullcontext()

    def _typed(self, inputs: Mapping[str, Any]) -> Given:
        return cast(Given, task_named(self.task).inputs.of(inputs, f"{self.name} is a {self.task} model, which"))

    def _baseline(self, named: str | None) -> str:
        chosen = next(iter(self.baselines)) if named is None else named
        require_choice("baseline", chosen, self.baselines)
        return chosen

    def _named(self, main: Sequence[Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
        """All inputs by name. Of a model with several tasks, `main` are those of the first task that takes the call."""
        if not main:
            return dict(inputs)
        roomy = [model for model in self.tasks.values() if len(main) <= len(model.main_inputs)]
        if not roomy:
            most = max((model.main_inputs for model in self.tasks.values()), key=len)
            takes = f"only {' and '.join(most)}" if most else "no input"
            raise InputError(f"{self.name} takes {takes} without a name, and was given {len(main)}. Name the others.")
        model = next((model for model in roomy if inputs.keys() <= model.inputs.keys()), roomy[0])
        named = dict(zip(model.main_inputs, main, strict=False))
        if doubled := [name for name in named if name in inputs]:
            raise InputError(f"{doubled[0]} was given twice, without its name and as {doubled[0]}=. Give it once.")
        return {**named, **inputs}


def _signature(model: Model[Any, Any]) -> inspect.Signature:
    """That of `explain` on this model."""
    kinds, arguments, main = inspect.Parameter, model.arguments, model.main_inputs

    def parameter(name: str) -> inspect.Parameter:
        argument = arguments.get(name) or Argument(required=True)
        kind = kinds.POSITIONAL_OR_KEYWORD if name in main else kinds.KEYWORD_ONLY
        return kinds(name, kind, default=kinds.empty if argument.required else argument.default)

    named = [parameter(name) for name in dict.fromkeys([*main, *arguments]) if name.isidentifier()]
    others = [kinds("others", kinds.VAR_KEYWORD)] if model.takes_any_input else []
    return inspect.Signature([*named, *others], return_annotation=Explanation)


def _meanings(model: Model[Any, Any]) -> str:
    lines = ["Args:", *(f"    {name}: {argument.meaning}" for name, argument in model.arguments.items())]
    for other in (other for other in model.tasks.values() if other is not model):
        lines += ["", f"Or explain({', '.join(other.main_inputs)}, ...), for {task_named(other.task).title.lower()}:"]
        lines += [f"    {name}: {argument.meaning}" for name, argument in other.inputs.items()]
    return "\n".join(lines)


def require_only(allowed: Collection[str], inputs: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
    """What is explained is the same on both inputs, so other arguments may be repeated but not altered."""
    if others := [name for name, value in changes.items() if name not in allowed and value != inputs.get(name)]:
        raise InputError(f"A corrupted input can differ in {' and '.join(allowed)}, and not in {others[0]}.")


def split_arguments(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """`explain`'s arguments as the task's inputs and the method's options, which are checked before any work."""
    options = {name: value for name, value in arguments.items() if name in Options.declared()}
    Options.of(options)
    return {name: value for name, value in arguments.items() if name not in options}, options
