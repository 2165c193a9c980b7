"""`heedmap.connect`: a chat model that runs on a server, and is explained from here.

A server that scores a given answer makes every measurement, and a screen only tells it which to make. Where a server
can only answer, the measurements are the screen's, and the real model tests the evidence by answering without it.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from numbers import Real
from typing import Any, Literal

import torch
from torch import Tensor, nn
from transformers import DynamicCache

from heedmap.attribution.errors import InputError, Question, ServerError, require_whole
from heedmap.attribution.problem import Estimate, Problem
from heedmap.attribution.provenance import Origin
from heedmap.attribution.units import Unit
from heedmap.models.backbones.hugging_face.backbone import NO_LIMIT
from heedmap.models.backbones.hugging_face.loading import load_tokenizer
from heedmap.models.backbones.hugging_face.templates import text_tokenizer
from heedmap.models.core.encoded import Readout
from heedmap.models.core.load import load
from heedmap.models.core.model import Model
from heedmap.models.core.sources import Server
from heedmap.models.data.conversations import REASONING, Message, Request, read_request
from heedmap.models.tasks.chat.answer import Answer, own_reply
from heedmap.models.tasks.chat.conversation import Conversation
from heedmap.models.tasks.chat.encoded import FEWEST_ESTIMATES, EncodedChat
from heedmap.models.tasks.chat.model import WITH_REASONING, ChatModel, LocalChatModel, Reply
from heedmap.models.tasks.chat.prompt import Prompt, Template, with_calls_as_text
from heedmap.models.tasks.chat.reasoning import apart
from heedmap.models.tasks.chat.schema import ChatInputs, Served
from heedmap.models.tasks.chat.served.connection import Connection, Json, UnsupportedError
from heedmap.models.tasks.chat.served.replies import Completion, Listed, Listing
from heedmap.models.tasks.chat.served.retest import Claims, Retest
from heedmap.models.tasks.chat.served.scoring import TRIAL, OtherTokenizerError, Scorer, is_outage, refuse_planted
from heedmap.models.tasks.chat.served.screen import Screen
from heedmap.models.tasks.chat.support import support_model
from heedmap.models.text.spans import quoted

_MOST_AT_ONCE = 256
_REMOVALS = 9  # with a screen. The whole prompt, the bare one and the verdict make twelve
_TARGETS, _FOR_EACH_FURTHER = 3, 2  # a longer answer has more sources
_SCREENED = 48  # units that a screen tries one by one, if it can mask them
_NOISE_ERRORS = 3  # a change within this many is no change
_WORTH_TELLING, _MOST_NOISE = 0.01, 0.5  # nats
_TRIAL_TOKENS = 16
# Each way to ask for a chat completion with a limit. OpenAI's reasoning models take only the last.
_LIMITS: Sequence[Callable[[int], Json]] = (
    lambda limit: {"temperature": 0, "max_tokens": limit},
    lambda limit: {"max_completion_tokens": limit},
)

_NO_KEYS = "a server does not let its keys be masked"
_NOISY = "The server's scores vary from one call to the next. A value that is within that noise is shown as 0."


def connect(
    url: str,
    model: str | None = None,
    tokenizer: Any = None,
    screen: Model[Any, Any] | str | os.PathLike[str] | None = None,
    *,
    timeout: float = 120,
    concurrency: int = 4,
    device: str | torch.device = "auto",
) -> Model[Any, Any]:
    """A chat model behind an OpenAI-compatible server. Whatever it explains is sent there.

        model = heedmap.connect("http://127.0.0.1:8000/v1", screen="HuggingFaceTB/SmolLM2-135M-Instruct")
        print(model.explain(question="How long is the warranty?", passage="It lasts two years."))

    A few harmless requests find out what the server can do. Its key is read from HEEDMAP_API_KEY.

    Args:
        url: The address of its API.
        model: The server's name for the model. It can be left out where there is only one.
        tokenizer: The model's own, with its chat template, as an object, a Hugging Face id or a folder. By default
            it is `model`, if that is such an id. A server that cannot score a given answer needs none.
        screen: A small local chat model, or what `heedmap.load` takes. It finds the candidates, so that the server
            has few to test. A server that cannot score a given answer needs one.
        timeout: The most seconds that one reply may take.
        concurrency: The most requests under way at once.
        device: Where a screen that is given by name is loaded.
    """
    if isinstance(timeout, bool) or not isinstance(timeout, Real) or not 0 < timeout < NO_LIMIT:
        raise InputError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
    require_whole("concurrency", concurrency, 1, _MOST_AT_ONCE)
    connection = Connection(url, float(timeout), concurrency)
    listed = _chosen(connection, model)
    template, local = _template(tokenizer, listed.id), None if screen is None else _screen(screen, device)
    served = _by_trial(connection, listed, template, local)
    connection.end_trials()
    named = {"model": listed.id, "tokenizer": tokenizer, "screen": screen}
    served.source = Server.of(connection.address, named | {"timeout": timeout, "concurrency": concurrency})
    return served


class ServedModel(ChatModel):
    """It has no network and no lock. A screen is locked only while it runs, and never while the server does."""

    scored_by: Literal["server", "screen"]

    def __init__(self, connection: Connection, served: str, template: Template, limit: int, screen: Screen | None):
        super().__init__(served, nn.Module(), template, limit)
        self.connection, self.address, self.served, self.screen = connection, connection.address, served, screen

    def __repr__(self) -> str:
        return f"<Heedmap {self.task} model {self.name!r} at {self.address}>"

    @property
    def device(self) -> torch.device:
        return self.screen.model.device if self.screen else torch.device("cpu")

    @contextmanager
    def running(self) -> Iterator[None]:
        yield

    @property
    def origin(self) -> Origin:
        """A server's weights cannot be read, so its name for them stands in."""
        screen = self.screen and self.screen.model.origin.versions["weights_sha256"]
        return Origin(self.task, self.name, {"weights_sha256": _hashed(self.served, self.scored_by, screen)})

    def setup_sha256(self) -> str:
        return _hashed(self.address, self.template.render(TRIAL))

    def _finished(self, problem: Problem, inputs: ChatInputs, encoded: EncodedChat) -> Problem:
        screen = self.screen.name if self.screen else None
        served = Served(address=self.connection.address, model=self.served, screen=screen, scored_by=self.scored_by)
        case = replace(
            problem.case,
            settings={**problem.case.settings, "server": served.model_dump()},
            context={**problem.case.context, "credit": self._credit()},
        )
        return replace(problem, case=case, scrambled=None)

    def _credit(self) -> str:
        screened = f" The screen, {self.screen.name}, only chose what to measure." if self.screen else ""
        return f"Every score and value was measured by {self.served} on its server.{screened}"

    def _says_the_same(self, inputs: ChatInputs, prompt: Prompt, own: str, other: str) -> bool:
        """A server's wording varies by itself."""
        if own == other or not own.strip():
            return own == other
        return self._claims(inputs, prompt, self._given(prompt, {"content": own})).are_in(other)

    def _claims(self, inputs: ChatInputs, prompt: Prompt, answer: Answer) -> Claims:
        return Claims(answer, prompt.conversation.question, support_model(inputs.support), self.device)


class ScoringModel(ServedModel):
    """Behind a server that scores a given answer."""

    scored_by = "server"

    def __init__(self, scorer: Scorer, limit: int, screen: Screen | None) -> None:
        super().__init__(scorer.connection, scorer.model, scorer.template, limit - 1, screen)  # it must write a token
        self.scorer = scorer

    def setup_sha256(self) -> str:
        return _hashed(super().setup_sha256(), round(self.scorer.trial_score))

    def encoded(
        self,
        prompt: Prompt,
        units: Sequence[Unit],
        owners: Tensor | None,
        nouns: str,
        answers: Sequence[Answer],
        cache: DynamicCache | None = None,
    ) -> EncodedChat:
        return ServedChat(prompt, units, nouns, answers, self.scorer, self.screen)

    def _replies(self, requests: Sequence[Request], limit: int) -> list[Reply]:
        prompts = list(map(self.template.render, requests))
        written = zip(prompts, self.scorer.written(prompts, limit), strict=True)
        return [Reply(*own_reply(prompt, text), is_cut_short) for prompt, (text, is_cut_short) in written]


@dataclass(eq=False)
class ServedChat(EncodedChat):
    """Every removal is a whole prompt for the server to read."""

    scorer: Scorer
    screen: Screen | None

    route, blur = "server", _NOISY

    def __post_init__(self) -> None:
        self.network, self.chunk = nn.Module(), 4 * self.scorer.connection.concurrency
        self._lay_out(torch.device("cpu"), no_masking=_NO_KEYS)
        every = torch.ones(1, len(self.units), dtype=torch.bool)
        self._real, self._bare = self.run_keeping(torch.cat([every, ~every]))[:, None]

    def errors(self, answer: Answer) -> Tensor:
        if self.scorer.noise > _MOST_NOISE:
            raise ServerError(
                f"{self.scorer.connection.address} scores the same tokens about {self.scorer.noise:.2g} nats apart "
                "from one call to the next, so its scores mean nothing. Check the server, and connect again."
            )
        noise = _NOISE_ERRORS * self.scorer.noise
        return torch.full([len(answer.ids)], noise if noise * len(answer.ids) ** 0.5 > _WORTH_TELLING else 0.0)

    def estimate(self, readout: Readout) -> Estimate:
        if self.screen is None:
            return super().estimate(readout)
        real, bare = (readout.score(output)[0] for output in (self._real, self._bare))
        estimator = cache(partial(self.screen.estimator, self, real, bare))  # other methods never need it
        budget = _REMOVALS + _FOR_EACH_FURTHER * max(len(readout.targets) - _TARGETS, 0)
        affordable = _SCREENED if self.screen.model.backbone.can_mask else FEWEST_ESTIMATES
        return Estimate(lambda keep: estimator()(keep), affordable, FEWEST_ESTIMATES, budget=budget)

    def _scored(self, prompts: Sequence[str], answer: Sequence[int]) -> Tensor:
        return torch.tensor(self.scorer.scores(prompts, answer))


class AnsweringModel(ServedModel):
    """Behind a server that only answers. It is sent the real messages and tools, and the screen reads them here."""

    scored_by = "screen"
    screen: Screen

    def __init__(self, connection: Connection, served: str, screen: Screen, cause: str) -> None:
        super().__init__(connection, served, screen.template, screen.model.context_length, screen)
        self._cause, self._limited = cause, _way_to_chat(connection, served)

    def encoded(
        self,
        prompt: Prompt,
        units: Sequence[Unit],
        owners: Tensor | None,
        nouns: str,
        answers: Sequence[Answer],
        cache: DynamicCache | None = None,
    ) -> EncodedChat:
        return self.screen.model.encoded(prompt, units, owners, nouns, answers)

    def _finished(self, problem: Problem, inputs: ChatInputs, encoded: EncodedChat) -> Problem:
        conversation = encoded.prompt.conversation
        again = partial(self._replies_without, conversation, problem.case.settings["max_tokens"])
        claims = self._claims(inputs, encoded.prompt, encoded.answers[0])
        retest = Retest(self.served, self.screen.name, claims, encoded.units, conversation.titles, again)
        problem = super()._finished(problem, inputs, encoded)
        # Tables and spreadsheets show only the real model's name beside the values.
        warning = f"The values and the reliance are those of {self.screen.name}, and not of {self.served}."
        return replace(problem, case=replace(problem.case, warnings=[warning, *problem.case.warnings]), retested=retest)

    def _credit(self) -> str:
        return (
            f"Every score and value was measured by the screen, {self.screen.name}. Only what is written, and so the "
            f"verdict, comes from {self.served}. {self._cause}"
        )

    def _prompt_of(self, conversation: Conversation) -> Prompt:
        prompt = self.screen.prompt(conversation)
        refuse_planted(self.template.planted(prompt.text))
        return prompt

    def _usual_limit(self, prompt: Prompt) -> int:
        """The screen's template cannot say whether the real model reasons."""
        return WITH_REASONING

    def _replies(self, requests: Sequence[Request], limit: int) -> list[Reply]:
        bodies = [_chat(self.served, request, self._limited(limit)) for request in requests]
        replies = list(map(_reply_in, self.connection.each("/chat/completions", bodies)))
        if any(reply.is_cut_short and not reply.text.strip() for reply in replies):  # its reasoning may be hidden
            raise InputError(f"{self.served} reached its limit before it gave an answer. Raise max_tokens.")
        return replies


def _chosen(connection: Connection, model: object) -> Listed:
    """llama.cpp's servers answer to any name with their default model, so the list is what says which one runs."""
    if not isinstance(model, str | None):
        raise InputError(f"model is the server's name for it, and not {type(model).__name__}.")
    try:
        listed = Listing.of(connection.ask("/models")).data
    except InputError as error:
        if is_outage(error) or not model:
            raise
        listed = []
    names = [one.id for one in listed]
    if not model:
        if len(listed) != 1:
            raise Question(f"The server lists {len(listed):,} models.", "model", {name: name for name in names})
        return listed[0]
    if named := [one for one in listed if one.id in (model, f"{model}:latest", f"models/{model}")]:
        return named[0]
    if len(listed) > 1:
        raise InputError(f"The server has no model {model!r}. It lists {quoted(names)}.")
    if not listed:
        return Listed(id=model)
    try:
        connection.ask("/completions", {"model": model, "prompt": "Hello", "max_tokens": 1})
    except InputError as error:
        if is_outage(error):
            raise
        raise InputError(f"The server has no model {model!r}. It lists {quoted(names)}.") from None
    return listed[0]


def _template(tokenizer: Any, model: str) -> Template | None:
    if tokenizer is None:
        with suppress(InputError):
            return _template(model, model) if "/" in model and ":" not in model else None
        return None
    is_name = isinstance(tokenizer, str | os.PathLike)
    tokenizer = load_tokenizer(str(tokenizer)) if is_name else text_tokenizer(tokenizer)
    if not getattr(tokenizer, "chat_template", None):
        raise InputError("tokenizer must be a Hugging Face tokenizer that has a chat template, or the name of one.")
    return Template(tokenizer, model)


def _screen(screen: Any, device: str | torch.device) -> Screen:
    if isinstance(screen, nn.Module):
        raise InputError("A screen needs its tokenizer. Give heedmap.wrap(network, tokenizer) as screen.")
    loaded = screen if isinstance(screen, Model) else load(screen, device)
    if not isinstance(chat := loaded.tasks.get(ChatModel.task), LocalChatModel):
        raise InputError(f"A screen must be a local model with a chat template, and {loaded.name} is not one.")
    return Screen(chat)


def _by_trial(connection: Connection, listed: Listed, template: Template | None, screen: Screen | None) -> ServedModel:
    cause = "With no tokenizer given, the server was not asked for scores."
    if template:
        try:
            scorer = Scorer.by_trial(connection, listed.id, template)
            return ScoringModel(scorer, listed.max_model_len or NO_LIMIT, screen)
        except InputError as error:
            if is_outage(error) or isinstance(error, OtherTokenizerError):
                raise
            cause = f"A trial of the server's scores failed. {error}".replace(connection.address, "The server")
    if screen:
        return AnsweringModel(connection, listed.id, screen, cause)
    advice = "Give a small local chat model as screen, such as HuggingFaceTB/SmolLM2-135M-Instruct"
    advice += "." if template else "; or, for a server that scores answers as vLLM does, the model's own tokenizer."
    raise InputError(f"{connection.address} cannot be made to score a given answer. {advice} {cause}")


def _way_to_chat(connection: Connection, model: str) -> Callable[[int], Json]:
    for limited in _LIMITS:
        try:
            _reply_in(connection.ask("/chat/completions", _chat(model, TRIAL, limited(_TRIAL_TOKENS))))
        except InputError as error:
            if type(error) is not InputError or limited is _LIMITS[-1]:  # and so not a refusal of these settings
                raise
        else:
            break
    return limited


def _chat(model: str, request: Request, settings: Json) -> Json:
    optional = {"tools": request.tools, "chat_template_kwargs": request.template}
    given = {name: value for name, value in optional.items() if value}
    return {"model": model, "messages": list(_as_sent(request.messages)), **given, **settings}


def _as_sent(messages: Sequence[Message]) -> Iterator[Message]:
    """In OpenAI's form, where a result answers a call by its id. If that call is gone, it is sent as the user's."""
    waiting: list[str] = []
    for number, message in enumerate(messages):
        sent = {key: message[key] for key in ("role", "content", "name", REASONING) if key in message}
        if calls := message.get("tool_calls"):
            waiting = [call.get("id") or f"c{number:05}{at:03}" for at, call in enumerate(calls)]
            sent["tool_calls"] = list(map(_call_as_sent, waiting, calls))
        elif message["role"] == "tool":
            if (answered := message.get("tool_call_id") or next(iter(waiting), None)) in waiting:
                waiting.remove(answered)
                sent["tool_call_id"] = answered
            else:
                sent = {"role": "user", "content": message["content"]}
        yield sent


def _call_as_sent(name: str, call: Mapping[str, Any]) -> Json:
    arguments = call["function"]["arguments"]
    written = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {"id": name, "type": "function", "function": {"name": call["function"]["name"], "arguments": written}}


def _reply_in(data: Json) -> Reply:
    """With each call as a line of JSON."""
    choice = Completion.of(data).choices[0]
    if (message := choice.message) is None:
        raise UnsupportedError("The server's reply has no message.")
    if choice.finish_reason == "content_filter":
        raise InputError("The server's content filter withheld the model's answer.")
    reasoning, text = apart(message.content or message.refusal or "")
    calls = [call.model_dump() for call in message.tool_calls or ()]
    (said,) = read_request([{"role": "assistant", "content": text, "tool_calls": calls}]).messages
    reasoning = reasoning or message.reasoning_content or message.reasoning or ""
    return Reply(reasoning.strip(), with_calls_as_text(said)["content"], choice.finish_reason == "length")


def _hashed(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
