"""Which part of the documents did a chat model's answer come from?

Each sentence of the answer is scored by its log-probability, with units deleted from the prompt, while the answer
is held fixed.
"""

from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import torch
from transformers import DynamicCache

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError, require_whole
from heedmap.attribution.problem import Case, Problem
from heedmap.models.backbones.hugging_face.chat import ChatBackbone
from heedmap.models.backbones.hugging_face.generator import HubGenerator
from heedmap.models.backbones.hugging_face.loading import can_widen
from heedmap.models.core.encoded import build_problem
from heedmap.models.core.model import Model
from heedmap.models.data.conversations import REASONING
from heedmap.models.tasks.chat.answer import Answer, given_answer, may_reason, own_reply
from heedmap.models.tasks.chat.conversation import conversation_of
from heedmap.models.tasks.chat.encoded import AnswerReadout, ContrastReadout, EncodedChat, PooledAttention
from heedmap.models.tasks.chat.prompt import Prompt, Template
from heedmap.models.tasks.chat.reasoning import apart
from heedmap.models.tasks.chat.reliance import reliance_of, with_support
from heedmap.models.tasks.chat.schema import ChatAnswer, ChatInputs, Sentence
from heedmap.models.tasks.chat.support import support_model
from heedmap.models.tasks.generate.model import Seq2SeqModel, generation_of
from heedmap.models.text.spans import require_text

_USUAL_ANSWER, _WITH_REASONING = 256, 2048  # tokens
_CHARACTERS_PER_TOKEN = 64  # more than any real text has, so that a hopeless one is refused before it is tokenised

_HALF_PRECISION = "The model runs in half precision. A value that is within its rounding is shown as 0."


class ChatModel(Model[ChatInputs, ChatAnswer]):
    """A chat model that answers from documents, or goes on from a whole conversation."""

    task = "chat"

    def __init__(self, name: str, generator: HubGenerator) -> None:
        super().__init__(name, generator.network)
        self.tokenizer, self.template = generator.tokenizer, Template(generator.tokenizer, name)
        with self.running():
            self.backbone = ChatBackbone(generator)
        self._most_characters = self.backbone.limit * _CHARACTERS_PER_TOKEN

    def _predict(self, inputs: ChatInputs) -> ChatAnswer:
        prompt = self._prompt(inputs)
        generator, limit = self.backbone.generator, self._limit(prompt, inputs.max_tokens)
        ids = self.backbone.write(prompt.ids, limit)
        written = generation_of(generator, generator.spelled(ids), limit)
        reasoning, output = own_reply(prompt.text, written.output)
        said = {"output": output, "tokens": written.tokens} | ({"reasoning": reasoning} if reasoning else {})
        return ChatAnswer(**written.to_dict() | said).warned([*prompt.warnings, *self._cut_off(prompt, ids, limit)])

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
            answer, cache, cut_off = self._written(prompt, limit)
        else:
            answer, cut_off = self._given(prompt, forced), []
            progress.report("Reading the documents", 0, 1)
            cache = self.backbone.read(prompt.ids)
        answer = answer.whole() if other else answer if inputs.span is None else answer.narrowed(inputs.span)

        nouns = inputs.units if isinstance(inputs.units, str) else "units"
        answers = [one.ids for one in (answer, other) if one]
        encoded = EncodedChat(self.backbone, prompt, units, owners, nouns, answers, cache)
        first = encoded.trace()
        if other is None:
            readout = AnswerReadout(answer.targets, answer.spelling, limit, answer.text if forced is None else None)
        elif other.text.strip() == answer.text.strip():
            raise InputError("against is the very answer that is explained. Give another one.")
        else:
            spelling = torch.cat([answer.spelling.float(), -other.spelling.float()])
            readout = ContrastReadout(answer.targets[0].label, other.targets[0].label, spelling, first.output)
        rounding = readout.rounding(encoded)
        measured = reliance_of(encoded, answer, rounding)

        span = inputs.span and [answer.parts[0].start, answer.parts[0].end]
        given = {"output": output, "against": against, "span": span}
        route = "cached" if encoded.can_mask else "exact"
        settings: dict[str, Any] = {"units": nouns, "max_tokens": limit, "route": route}
        warnings = [*prompt.warnings, *cut_off]
        if self.backbone.generator.reads_alone:
            warnings += self.backbone.generator.warnings
        if self.backbone.is_half_precision:
            settings["rounding"] = rounding.tolist()
            warnings.append(_HALF_PRECISION)
        reasoning = {"reasoning": answer.reasoning} if answer.reasoning else {}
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

        has_maps = bool(self.backbone.generator.sites) and owners is not None
        pooled = PooledAttention(encoded, readout) if has_maps else None
        if inputs.attention:  # the maps cost a pass of their own, so a result has none until they are asked for
            if pooled is None:
                raise InputError("This model gives no attention over the documents' tokens. Leave attention out.")
            first = replace(first, values=pooled.maps)
        problem = build_problem(first, readout, case)
        sentences = map(Sentence.model_validate, measured["sentences"])
        targets = [
            replace(target, places=[at], has_source=one.relies, held=one.held(units), rounding=rounding[at].item())
            for at, (target, one) in enumerate(zip(problem.targets, sentences, strict=True))
        ]
        # A contrast has a preference to overturn. Any other target is judged by the score that it loses.
        sources = "" if other else "the conversation" if conversation.has_messages else "the documents"
        return replace(
            problem,
            targets=targets,
            attention=pooled,
            removal=replace(problem.removal, reliance_on=sources),
            reviewed=partial(with_support, model=checker, device=self.device),
        )

    def _prompt(self, inputs: ChatInputs) -> Prompt:
        conversation = conversation_of(inputs, self._most_characters, is_answered=inputs.output is not None)
        return Prompt(self.template, conversation, self.backbone.limit)

    def _text(self, name: str, given: object) -> str | None:
        """A log's year or sum may come as a number."""
        text = str(given) if isinstance(given, Real) else given
        return None if text is None else require_text(name, text, self._most_characters)

    def _limit(self, prompt: Prompt, max_tokens: int | None) -> int:
        if max_tokens is not None:
            require_whole("With this conversation in the model's context, max_tokens", max_tokens, 1, prompt.room)
            return max_tokens
        if logged := prompt.conversation.max_tokens:
            return min(logged, prompt.room)
        usual = _WITH_REASONING if may_reason(prompt) else _USUAL_ANSWER
        return min(usual, prompt.room, self.backbone.generator.stated_limit(len(prompt.ids)) or prompt.room)

    def _cut_off(self, prompt: Prompt, ids: list[int], limit: int) -> list[str]:
        if not self.backbone.generator.is_cut_short(ids, limit):
            return []
        cause = "max_tokens" if limit < prompt.room else "the model's context is full"
        return [f"The answer was cut off at {limit:,} tokens ({cause})."]

    def _written(self, prompt: Prompt, limit: int) -> tuple[Answer, DynamicCache | None, list[str]]:
        """The model's own answer with no end token, a cache that has read the prompt, and any warning."""
        generator = self.backbone.generator
        # A beam search fills its cache with a row for each beam, so then the prompt is read again.
        cache = self.backbone.new_cache() if self.backbone.can_mask and not generator.searches else None
        ids = self.backbone.write(prompt.ids, limit, cache)
        own = ids[:-1] if generator.is_end(ids[-1]) else ids
        written = self.tokenizer.decode(own, skip_special_tokens=True)
        reasoning, text = own_reply(prompt.text, written)
        if reasoning and not text:
            raise InputError(
                f"The model reasoned for {len(own):,} tokens and gave no answer. Raise max_tokens, or turn reasoning "
                'off in its template, which for many models is template={"enable_thinking": False}.'
            )
        if not text.strip():
            raise InputError("The model wrote no answer. Ask another way, or give an answer to explain as output.")
        answer = Answer.of(text, generator.spelled(own)) if text == written else given_answer(prompt, text, reasoning)
        return answer, self.backbone.read(prompt.ids) if cache is None else cache, self._cut_off(prompt, ids, limit)

    def _given(self, prompt: Prompt, message: Mapping[str, Any]) -> Answer:
        """An answer that the user gave, as one of the assistant's messages."""
        reasoning, text = apart(message["content"])
        reasoning, calls = reasoning or str(message.get(REASONING, "")).strip(), message.get("tool_calls", ())
        if not text.strip() and not calls:
            raise InputError("The assistant's answer has no text to explain and calls no tool. Choose another.")
        require_text("answer", f"{reasoning}{text}{calls}", self._most_characters)
        return given_answer(prompt, text, reasoning, calls)


class Seq2SeqAndChat(Seq2SeqModel):
    """A language model with a chat template: `source=` continues a plain prompt, and a conversation goes to chat."""

    backbone: HubGenerator

    def __init__(self, name: str, backbone: HubGenerator) -> None:
        super().__init__(name, backbone)
        self._chat = ChatModel(name, backbone)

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
