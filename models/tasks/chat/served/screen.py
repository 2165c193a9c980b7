"""The small local model that finds the candidates for a served one."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from heedmap.attribution.errors import InputError
from heedmap.attribution.problem import in_chunks
from heedmap.attribution.units import Unit
from heedmap.models.data.conversations import Request
from heedmap.models.tasks.chat.answer import Answer
from heedmap.models.tasks.chat.conversation import Conversation
from heedmap.models.tasks.chat.encoded import AnswerReadout, EncodedChat, spelling_of
from heedmap.models.tasks.chat.model import LocalChatModel
from heedmap.models.tasks.chat.prompt import Prompt, Template
from heedmap.models.tasks.chat.served.scoring import TRIAL

_LEAST_SCALED = 1.0  # nats of reliance


class Screen:
    """It reads the same conversation under its own template."""

    def __init__(self, model: LocalChatModel) -> None:
        self.model, self.name, self.template = model, model.name, _ReadingTools(model.tokenizer, model.name)

    def prompt(self, conversation: Conversation) -> Prompt:
        try:
            return Prompt(self.template, conversation, self.model.context_length)
        except InputError as error:
            raise InputError(f"The screen, {self.name}, cannot read this input. {error}") from error

    def estimator(self, served: EncodedChat, real: Tensor, bare: Tensor) -> Callable[[Tensor], Tensor]:
        """keep -> [batch, target]: guesses at the served model's scores.

        Those are known with all units, as `real`, and with none, as `bare`. The screen says where between they lie.
        """
        prompt = self.prompt(served.prompt.conversation)
        units, owners = prompt.located(served.units)
        answers = [self._same(answer, prompt) for answer in served.answers]
        encoded = self.model.encoded(prompt, units, owners, served.nouns, answers)
        readout = AnswerReadout([], spelling_of(answers))
        estimate, columns = encoded.estimate(readout), _places(units, among=served.units)
        every = torch.ones(1, len(units), dtype=torch.bool, device=encoded.inputs[0].device)
        own, own_bare = readout.score(encoded.run_keeping(torch.cat([every, ~every]))).to(real)
        scale = (real - bare).abs().clamp(min=_LEAST_SCALED) / (own - own_bare).abs().clamp(min=_LEAST_SCALED)

        def guess(keep: Tensor) -> Tensor:
            scores = in_chunks(estimate.score, keep[:, columns].to(every.device), estimate.chunk)
            return real - scale * (own - scores.to(real))

        return guess

    def _same(self, answer: Answer, prompt: Prompt) -> Answer:
        """With the same parts, though this template might write a call otherwise."""
        tokens = self.template.tokenised(self.template.shielded(answer.text), prompt.text)
        return Answer(answer.text, answer.parts, tokens)


class _ReadingTools(Template):
    """Small models' templates often have no place for tools. Those are then listed in the system message."""

    def render(self, request: Request, *, to_answer: bool = True) -> str:
        if request.tools and not self._lists_tools:
            first, *others = request.messages
            said, others = ([first["content"]], others) if first["role"] == "system" else ([], [first, *others])
            listed = "\n".join([*said, "Tools:", *(json.dumps(tool, ensure_ascii=False) for tool in request.tools)])
            request = Request([{"role": "system", "content": listed}, *others], (), request.template)
        return super().render(request, to_answer=to_answer)

    @cached_property
    def _lists_tools(self) -> bool:
        function = {"name": "heedmap_trial", "description": "", "parameters": {"type": "object", "properties": {}}}
        return "heedmap_trial" in super().render(replace(TRIAL, tools=[{"type": "function", "function": function}]))


def _places(units: Sequence[Unit], among: Sequence[Unit]) -> list[int]:
    places = {id(unit): at for at, unit in enumerate(among)}
    return [places[id(unit)] for unit in units]
