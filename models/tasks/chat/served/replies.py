"""The parts of a server's replies that are read. All else in them is passed over."""

from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError

from heedmap.models.tasks.chat.served.connection import Json, UnsupportedError


class _Reply(BaseModel):
    @classmethod
    def of(cls, data: Json) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:  # whose own text would quote the reply
            field = next(part for part in error.errors()[0]["loc"] if isinstance(part, str))
            raise UnsupportedError(f"The server's reply does not have {field} as OpenAI's API does.") from None


class Listed(BaseModel):
    id: str
    max_model_len: int | None = None  # vLLM's


class Listing(_Reply):
    data: list[Listed]


class Candidate(BaseModel):
    logprob: float | None = None
    decoded_token: str | None = None


class Echo(BaseModel):
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float | None] | None] | None = None


class Function(BaseModel):
    name: str
    arguments: Any = None


class Call(BaseModel):
    function: Function


class Message(BaseModel):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[Call] | None = None


class Choice(BaseModel):
    text: str | None = None
    message: Message | None = None
    finish_reason: str | None = None
    logprobs: Echo | None = None
    prompt_logprobs: list[dict[int, Candidate] | None] | None = None  # vLLM's: by id, at each place in the prompt


class Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class Completion(_Reply):
    choices: list[Choice] = Field(min_length=1)
    usage: Usage | None = None
