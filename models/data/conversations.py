"""Conversations as they are logged, in the one form that chat templates take. It imports no torch."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.source import Upload, parse_json

Message = Mapping[str, Any]

REASONING = "reasoning_content"  # the key under which templates look for it

_HOW_TO_GIVE_MESSAGES = 'Give messages as a list such as [{"role": "user", "content": "..."}].'
_SHARE_GPT_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool", "function_response": "tool"}


@dataclass(frozen=True)
class Request:
    """All that a chat template is given.

    Each message has a `role` and a text as its `content`. The assistant's may also have `reasoning_content`, and
    `tool_calls`, each with a `function` that has a `name` and its `arguments` as data.
    """

    messages: Sequence[Message]
    tools: Sequence[Mapping[str, Any]] = ()
    template: Mapping[str, Any] = field(default_factory=dict)  # the template's own settings


def read_request(log: object) -> Request:
    """From OpenAI's messages, a whole request or a ShareGPT record, as data or as JSON."""
    log = parse_json(log, "messages") if isinstance(log, str) else log
    whole = log if isinstance(log, Mapping) else {"messages": log}
    listed = as_list(whole.get("messages", whole.get("conversations")))
    if not listed or not all(isinstance(one, Mapping) for one in listed):
        raise InputError(f"Each message needs a role and its content. {_HOW_TO_GIVE_MESSAGES}")
    system = [{"role": "system", "content": whole["system"]}] if whole.get("system") else []
    messages = [_message(one, number) for number, one in enumerate(plain([*system, *listed], "A message"), 1)]
    return Request(messages, read_tools(whole.get("tools")), read_settings(whole.get("chat_template_kwargs")))


def read_tools(tools: object) -> list[Mapping[str, Any]]:
    """Their JSON schemas. A Python function is described by its signature and docstring, as transformers does it."""
    tools = parse_json(tools, "tools") if isinstance(tools, str) and tools.strip() else tools
    listed = [] if tools is None or isinstance(tools, str) else as_list(tools)
    if listed is None or not all(isinstance(one, Mapping) or callable(one) for one in listed):
        raise InputError('Give tools as a list such as [{"type": "function", "function": {"name": ...}}].')
    return plain([_described(one) if callable(one) else one for one in listed], "A tool")


def read_settings(template: object) -> Mapping[str, Any]:
    if not isinstance(template, Mapping | None):
        raise InputError('Give the template\'s settings by name, as in {"enable_thinking": false}.')
    return plain(template or {}, "A setting of the template")


def as_list(value: Any) -> list[Any] | None:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple) and not isinstance(value, Upload) else None


def plain(data: Any, what: str) -> Any:
    """A copy that is JSON data throughout, as a result must store it."""

    def converted(value: Any) -> Any:
        if not isinstance(value, Mapping) and not hasattr(value, "tolist"):
            raise TypeError
        return dict(value) if isinstance(value, Mapping) else value.tolist()

    try:
        return json.loads(json.dumps(data, allow_nan=False, default=converted))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{what} holds something other than plain data: text, numbers, lists and dicts.") from error


def _message(given: dict[str, Any], number: int) -> Message:
    if isinstance(speaker := given.get("from"), str):
        given = {"role": _SHARE_GPT_ROLES.get(speaker, speaker), "content": given.get("value")}
    if not isinstance(given.get("role"), str):
        raise InputError(f"Each message needs a role and its content. {_HOW_TO_GIVE_MESSAGES}")
    # Logs write null for what a message lacks, and templates only ask whether the key is there.
    message = {key: value for key, value in given.items() if value is not None and value != []}
    if "reasoning" in message:
        message[REASONING] = message.pop("reasoning")
    if "tool_calls" in message:
        message["tool_calls"] = [_call(call, number) for call in as_list(message["tool_calls"]) or [None]]
    elif "content" not in given:
        raise InputError(f"Message {number} has no content. {_HOW_TO_GIVE_MESSAGES}")
    return message | {"content": _content(message.get("content", ""), number)}


def _content(content: object, number: int) -> str:
    """Chat APIs also give it as a list of parts."""
    if isinstance(content, list) and all(isinstance(one, dict) and isinstance(one.get("text"), str) for one in content):
        return "\n".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise InputError(f"The content of message {number} must be text, not {type(content).__name__}.")
    return content


def _call(call: object, number: int) -> Mapping[str, Any]:
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(call, dict) or not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise InputError(f'A tool call in message {number} needs a "function" with its "name" and "arguments".')
    arguments = function.get("arguments") or {}
    try:
        arguments = plain(parse_json(arguments), "") if isinstance(arguments, str) else arguments
    except InputError:  # the model wrote broken JSON, which may be the very thing to explain
        arguments = str(arguments)
    return call | {"function": function | {"arguments": arguments}}


def _described(function: Any) -> Mapping[str, Any]:
    from transformers.utils import get_json_schema

    try:
        return get_json_schema(function)
    except Exception as error:  # it has two kinds of its own, and lets others through
        raise InputError(f"A tool cannot be described from its function: {error}") from error
