"""Which part of the documents did a chat model's answer come from?

Each sentence of the answer is scored by its log-probability, with units deleted from the prompt, while the answer
is held fixed.
"""

import json
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

from torch import Tensor, nn
from transformers import DynamicCache

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError, require_whole
from heedmap.attribution.problem import Case, Problem
from heedmap.attribution.units import Unit
from heedmap.models.backbones.hugging_face.chat import ChatBackbone
from heedmap.models.backbones.hugging_face.generator import HubGenerator
from heedmap.models.backbones.hugging_face.loading import can_widen
from heedmap.models.core.encoded import build_problem
from heedmap.models.core.lock import held
from heedmap.models.core.model import Model
from heedmap.models.data.conversations import REASONING, Request
from heedmap.models.tasks.chat.answer import Answer, given_answer, may_reason, own_reply
from heedmap.models.tasks.chat.conversation import Conversation, conversation_of
from heedmap.models.tasks.chat.encoded import (
    AnswerReadout,
    ContrastReadout,
    EncodedChat,
    LocalChat,
    PooledAttention,
    WrittenReadout,
    spelling_of,
)
from heedmap.models.tasks.chat.prompt import Prompt, Template
from heedmap.models.tasks.chat.reasoning import apart
from heedmap.models.tasks.chat.reliance import reliance_of, with_support
from heedmap.models.tasks.chat.schema import ChatAnswer, ChatInputs, Sentence
from heedmap.models.tasks.chat.support import support_model
from heedmap.models.tasks.generate.model import Seq2SeqModel
from heedmap.models.text.spans import OWN, require_text
from heedmap.models.text.tokens import Tokenised

_USUAL_ANSWER, WITH_REASONING = 256, 2048  # tokens
_CHARACTERS_PER_TOKEN = 64  # more than any real text has, so that a hopeless one is refused before it is tokenised


@dataclass(frozen=True)
class Reply:
    """What a model wrote. Only a local one gives the last three."""

    reasoning: str
    text: str
    is_cut_short: bool
    labels: Sequence[str] = ()  # of all its tokens
    tokens: Tokenised | None = None  # the text's, where the model wrote nothing else
    cache: DynamicCache | None = None  # it has read the prompt


class ChatModel(Model[ChatInputs, ChatAnswer]):
    """A chat model that answers from documents, or goes on from a whole conversation.

    A subclass says how answers are written and scored: on a network here, or by a server.
    """

    task = "chat"

    def __init__(self, name: str, network: nn.Module, template: Template, context_length: int) -> None:
        super().__init__(name, network)
        self.template, self.tokenizer, self.context_length = template, template.tokenizer, context_length
        self._most_characters = context_length * _CHARACTERS_PER_TOKEN

    @abstractmethod
    def encoded(
        self,
        prompt: Prompt,
        units: Sequence[Unit],
        owners: Tensor | None,
        nouns: str,
        answers: Sequence[Answer],
        cache: DynamicCache | None = None,
    ) -> EncodedChat:
        """Ready to score. `units` and `owners` are what `prompt.located` gave."""

    @abstractmethod
    def _replies(self, requests: Sequence[Request], limit: int) -> list[Reply]:
        """With no sampling, and at most `limit` tokens each."""

    def _predict(self, inputs: ChatInputs) -> ChatAnswer:
        prompt = self._prompt(inputs)
        limit = self._limit(prompt, inputs.max_tokens)
        (reply,) = self._replies([prompt.request], limit)
        said = {"output": reply.text, "forced": False, "cut_short": reply.is_cut_short, "tokens": reply.labels}
        answer = ChatAnswer.model_validate(said | ({"reasoning": reply.reasoning} if reply.reasoning else {}))
        return answer.warned([*prompt.warnings, *_cut_off(reply, prompt, limit)])

    def _problem(self, inputs: ChatInputs) -> Problem:
        if inputs.against is not None and inputs.span is not None:
            raise InputError("against sets two whole answers side by side. Leave span out.")
        prompt, checker = self._prompt(inputs), support_model(inputs.support)
        conversation, limit = prompt.conversation, self._limit(prompt, inputs.max_tokens)
        units, owners = prompt.located(conversation.units(inputs.units))
        output, against = self._text("answer", inputs.output), self._text("other answer", inputs.against)
        if conversation.answer is not None and output is not None:
            raise InputError("The messages end on the assistant's answer, which is explained. Leave output out.")
        other = None if against is None else self._given(prompt, {"content": against}).whole()
        forced = conversation.answer if output is None else {"content": output}
        if forced is None:
            reply = self._first_reply(prompt, limit)
            answer, cache, cut_off = _own(reply, prompt), reply.cache, _cut_off(reply, prompt, limit)
        else:
            answer, cache, cut_off = self._given(prompt, forced), None, []
        answer = answer.whole() if other else answer if inputs.span is None else answer.narrowed(inputs.span)
        if other and other.text.strip() == answer.text.strip():
            raise InputError("against is the very answer that is explained. Give another one.")

        nouns = inputs.units if isinstance(inputs.units, str) else OWN
        encoded = self.encoded(prompt, units, owners, nouns, [one for one in (answer, other) if one], cache)
        first = encoded.trace()
        readout: AnswerReadout
        if other is None:
            own, is_same = answer.text if forced is None else None, partial(self._says_the_same, inputs, prompt)
            readout = WrittenReadout(answer, own, partial(self._answers_without, conversation, limit), is_same)
        else:
            labels = answer.targets[0].label, other.targets[0].label
            readout = ContrastReadout(*labels, spelling_of(encoded.answers), first.output)
        rounding = readout.rounding(encoded)
        measured = reliance_of(encoded, answer, rounding)

        span = inputs.span and [answer.parts[0].start, answer.parts[0].end]
        given = {"output": output, "against": against, "span": span}
        settings: dict[str, Any] = {"units": nouns, "max_tokens": limit, "route": encoded.route}
        warnings = [*prompt.warnings, *cut_off, *encoded.warnings]
        if rounding.any():
            settings["rounding"] = rounding.tolist()
            warnings.append(encoded.blur)
        reasoning: dict[str, Any] = {"reasoning": answer.reasoning} if answer.reasoning else {}
        texts = {"texts": [one.model_dump() for one in conversation.texts]} if conversation.has_messages else {}
        case = Case(
            inputs={**conversation.inputs, **{name: value for name, value in given.items() if value is not None}},
            prediction=ChatAnswer(output=answer.text, forced=forced is not None, **reasoning).to_dict(),
            context={"prompt": self.template.shown(prompt.text), "titles": list(conversation.titles)}
            | texts
            | measured,
            settings=settings,
            warnings=warnings,
        )

        pooled = self._pooled(encoded, readout)
        if inputs.attention:  # the maps cost a pass of their own, so a result has none until they are asked for
            if pooled is None:
                raise InputError("This model gives no attention over the documents' tokens. Leave attention out.")
            first = replace(first, values=pooled.maps)
        problem = build_problem(first, readout, case)
        sentences = map(Sentence.model_validate, measured["sentences"])
        targets = [
            replace(target, places=[at], has_source=one.has_sources, held=one.held(units), rounding=rounding[at].item())
            for at, (target, one) in enumerate(zip(problem.targets, sentences, strict=True))
        ]
        estimate = problem.removal.estimate
        if pooled and estimate and not estimate.is_exact:
            estimate = replace(estimate, promise=pooled.promise)
        # A contrast has a preference to overturn. Any other target is judged by the score that it loses.
        sources = "" if other else "the conversation" if conversation.has_messages else "the documents"
        problem = replace(
            problem,
            targets=targets,
            attention=pooled,
            scrambled=problem.scrambled and partial(self._scrambled, problem.scrambled, readout),
            removal=replace(problem.removal, reliance_on=sources, estimate=estimate),
            reviewed=partial(with_support, model=checker, device=self.device),
        )
        return self._finished(problem, inputs, encoded)

    def _finished(self, problem: Problem, inputs: ChatInputs, encoded: EncodedChat) -> Problem:
        """With what only this kind of model adds."""
        return problem

    def _pooled(self, encoded: EncodedChat, readout: AnswerReadout) -> PooledAttention | None:
        return None

    def _scrambled(self, build: Callable[[int], Problem], readout: AnswerReadout, seed: int) -> Problem:
        """With attention of its own, so that the methods that read it can be checked too."""
        twin = build(seed)
        assert twin.shortcuts.first_pass is not None
        targets = [replace(target, places=[at]) for at, target in enumerate(twin.targets)]
        return replace(twin, targets=targets, attention=self._pooled(twin.shortcuts.first_pass.encoded, readout))

    def _first_reply(self, prompt: Prompt, limit: int) -> Reply:
        """The one that is then explained."""
        return self._replies([prompt.request], limit)[0]

    def _replies_without(self, conversation: Conversation, limit: int, sets: Sequence[Sequence[Unit]]) -> list[Reply]:
        return self._replies(list(map(conversation.without, sets)), limit)

    def _answers_without(self, conversation: Conversation, limit: int, sets: Sequence[Sequence[Unit]]) -> list[str]:
        return [reply.text for reply in self._replies_without(conversation, limit, sets)]

    def _says_the_same(self, inputs: ChatInputs, prompt: Prompt, own: str, other: str) -> bool:
        return own == other

    def _prompt(self, inputs: ChatInputs) -> Prompt:
        return self._prompt_of(conversation_of(inputs, self._most_characters, is_answered=inputs.output is not None))

    def _prompt_of(self, conversation: Conversation) -> Prompt:
        return Prompt(self.template, conversation, self.context_length)

    def _text(self, name: str, given: object) -> str | None:
        """A log's year or sum may come as a number."""
        text = str(given) if isinstance(given, Real) else given
        return None if text is None else require_text(name, text, self._most_characters)

    def _limit(self, prompt: Prompt, max_tokens: int | None) -> int:
        if max_tokens is not None:
            require_whole("With this conversation in the model's context, max_tokens", max_tokens, 1, prompt.room)
            return max_tokens
        return min(prompt.conversation.max_tokens or self._usual_limit(prompt), prompt.room)

    def _usual_limit(self, prompt: Prompt) -> int:
        return WITH_REASONING if may_reason(prompt) else _USUAL_ANSWER

    def _given(self, prompt: Prompt, message: Mapping[str, Any]) -> Answer:
        """An answer that the user gave, as one of the assistant's messages."""
        reasoning, text = apart(message["content"])
        reasoning, calls = reasoning or str(message.get(REASONING, "")).strip(), message.get("tool_calls", ())
        if not text.strip() and not calls:
            raise InputError("The assistant's answer has no text to explain and calls no tool. Choose another.")
        require_text("answer", reasoning + text + json.dumps(calls, ensure_ascii=False), self._most_characters)
        return given_answer(prompt, text, reasoning, calls)


class LocalChatModel(ChatModel):
    """On a Hugging Face network of this machine."""

    def __init__(self, name: str, generator: HubGenerator) -> None:
        with held(generator.network, nullcontext):
            self.backbone = ChatBackbone(generator)
        super().__init__(name, generator.network, Template(generator.tokenizer, name), self.backbone.limit)

    def encoded(
        self,
        prompt: Prompt,
        units: Sequence[Unit],
        owners: Tensor | None,
        nouns: str,
        answers: Sequence[Answer],
        cache: DynamicCache | None = None,
    ) -> LocalChat:
        if cache is None:
            progress.report("Reading the documents", 0, 1)
            with self.running():
                cache = self.backbone.read(prompt.ids)
        return LocalChat(prompt, units, nouns, answers, self.backbone, owners, cache, self.running)

    def _replies(self, requests: Sequence[Request], limit: int) -> list[Reply]:
        return [self._written(self.template.render(request), limit, None) for request in requests]

    def _first_reply(self, prompt: Prompt, limit: int) -> Reply:
        # A beam search fills its cache with a row for each beam, so then the prompt is read again.
        is_reusable = self.backbone.can_mask and not self.backbone.generator.searches
        return self._written(prompt.text, limit, self.backbone.new_cache() if is_reusable else None)

    def _written(self, prompt: str, limit: int, cache: DynamicCache | None) -> Reply:
        generator, ids = self.backbone.generator, self.backbone.write(self.template.ids_of(prompt), limit, cache)
        own = generator.spelled(ids[:-1] if generator.is_end(ids[-1]) else ids)
        reasoning, text = own_reply(prompt, own.text)
        labels, tokens = tuple(map(generator.label, ids)), own if text == own.text else None
        return Reply(reasoning, text, generator.is_cut_short(ids, limit), labels, tokens, cache)

    def _pooled(self, encoded: EncodedChat, readout: AnswerReadout) -> PooledAttention | None:
        assert isinstance(encoded, LocalChat)
        has_maps = self.backbone.generator.sites and encoded.token_owners is not None
        return PooledAttention(encoded, readout) if has_maps else None

    def _usual_limit(self, prompt: Prompt) -> int:
        return min(super()._usual_limit(prompt), self.backbone.generator.stated_limit(len(prompt.ids)) or prompt.room)


def _own(reply: Reply, prompt: Prompt) -> Answer:
    if reply.reasoning and not reply.text:
        raise InputError(
            "The model reasoned and gave no answer. Raise max_tokens, or turn reasoning off in its template, which "
            'for many models is template={"enable_thinking": False}.'
        )
    if not reply.text.strip():
        raise InputError("The model wrote no answer. Ask another way, or give an answer to explain as output.")
    return Answer.of(reply.text, reply.tokens) if reply.tokens else given_answer(prompt, reply.text, reply.reasoning)


def _cut_off(reply: Reply, prompt: Prompt, limit: int) -> list[str]:
    cause = "max_tokens" if limit < prompt.room else "the model's context is full"
    return [f"The answer was cut off at {limit:,} tokens ({cause})."] if reply.is_cut_short else []


class Seq2SeqAndChat(Seq2SeqModel):
    """A language model with a chat template: `source=` continues a plain prompt, and a conversation goes to chat."""

    backbone: HubGenerator

    def __init__(self, name: str, backbone: HubGenerator) -> None:
        super().__init__(name, backbone)
        self._chat = LocalChatModel(name, backbone)

    @property
    def tasks(self) -> Mapping[str, Model[Any, Any]]:
        # Whoever loads or wraps a model says these things of it afterwards.
        self._chat.name, self._chat.is_wrapped, self._chat.source = self.name, self.is_wrapped, self.source
        return {self.task: self, ChatModel.task: self._chat}

    def task_for(self, inputs: Collection[str]) -> Model[Any, Any]:
        if "source" not in inputs and any(name in inputs for name in ("question", "passage", "system", "messages")):
            return self.tasks[ChatModel.task]
        is_widened = self._chat.backbone.is_half_precision and not self.is_wrapped and can_widen(self.network)
        return self._in_full_precision if is_widened else self

    @cached_property
    def _in_full_precision(self) -> Seq2SeqModel:
        """A prompt's explanation follows gradients, which need more bits than the weights were loaded with."""
        return Seq2SeqModel(self.name, HubGenerator(deepcopy(self.network).float(), self.tokenizer, self.name))
