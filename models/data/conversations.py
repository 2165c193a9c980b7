"""Conversations as they are logged, in the one form that chat templates take. It imports no torch.

That form is OpenAI's, with texts for contents and data for arguments. ShareGPT's and Anthropic's are turned into it.
What a text cannot hold, such as a picture, is refused by name, since the model did read it.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.nested import as_data, field_of, is_conversation, is_message, parsed
from heedmap.models.data.files.source import LINE_END, Source, Upload, name_of, parse_json, read_text, suffix_of

Message = Mapping[str, Any]

MOST_CHARACTERS = 8_000_000  # in one request: about two million tokens of English
REASONING = "reasoning_content"  # the key under which templates look for it
# Where logs keep the messages, and what a request says beside them that changes the prompt or the answer.
MESSAGE_FIELDS: tuple[str, ...] = ("messages", "conversations", "conversation")
MESSAGE_FIELDS += tuple(f"{request}.messages" for request in ("request", "body", "request.body"))
_LIMITS, _MEDIA = ("max_completion_tokens", "max_tokens"), ("images", "videos", "audios", "audio")
REQUEST_FIELDS = ("system", "tools", "functions", "chat_template_kwargs", *_LIMITS, *_MEDIA)
MESSAGE_KEYS = {"role", "content", "from", "value", "name", "tool_calls", "tool_call_id", "function_call", "refusal"}
MESSAGE_KEYS |= {REASONING, "reasoning"}

_REPLY_FIELDS = ("choices.0.message", "body.choices.0.message", "0.message", "message")
_PART_TYPES = re.compile(r"(input_|output_)?(text|image|audio|video|file|document)(_url)?")
_SAYS_NOTHING = r"\s*(#|//|```|$)"  # a comment, a code fence or a blank line
_HOW_TO_GIVE_MESSAGES = 'Give messages as a list such as [{"role": "user", "content": "..."}].'
_NAMES_OF_ROLES = {
    "system": ("system", "developer"),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "chatgpt", "bard", "bing", "model", "ai", "bot"),
    "tool": ("tool", "function", "observation", "function_response", "tool_response"),
    "function_call": ("function_call", "tool_call"),
}
_ROLES = {name: role for role, names in _NAMES_OF_ROLES.items() for name in names}


@dataclass(frozen=True)
class Request:
    """All that a chat template is given.

    Each message has a `role` and a text as its `content`. The assistant's may also have `reasoning_content`, and
    `tool_calls`, each with a `function` that has a `name` and its `arguments` as data.
    """

    messages: Sequence[Message]
    tools: Sequence[Mapping[str, Any]] = ()
    template: Mapping[str, Any] = field(default_factory=dict)  # the template's own settings
    max_tokens: int | None = None  # as the log has it, which may be more than this model has room for


def characters_in(data: object) -> int:
    """Of JSON data: about how many a template could write of it."""
    if isinstance(data, Mapping):
        return sum(characters_in(key) + characters_in(value) for key, value in data.items())
    return sum(1 + characters_in(one) for one in data) if isinstance(data, list | tuple) else len(str(data))


def require_total(count: int, most: int = MOST_CHARACTERS, *, what: str = "The documents have") -> None:
    """Before anything is tokenised, which takes some hundred bytes a character and aborts if it cannot have them."""
    if count > most:
        raise InputError(
            f"{what} at least {count:,} characters in all, and the limit is {most:,}. Give fewer or shorter ones."
        )


def read_request(log: object) -> Request:
    """From a list of messages, a whole request or a ShareGPT record: as data, as JSON, or in a file.

    A reply that is logged with the request becomes the last message.
    """
    whole = _one_conversation(log)
    place = next((name for name in MESSAGE_FIELDS if _is_given(field_of(whole, name))), MESSAGE_FIELDS[0])
    if field_of(whole, place) is None and whole.keys() - {place}:
        names = ", ".join(repr(str(name)[:40]) for name in list(whole)[:8])
        raise InputError(f"This record has no messages. It has {names}. {_HOW_TO_GIVE_MESSAGES}")
    listed = as_list(_decoded(field_of(whole, place), "messages"))
    if not listed or not all(isinstance(one, Mapping) for one in listed):
        raise InputError(f"Each message needs a role and its content. {_HOW_TO_GIVE_MESSAGES}")
    beside = request_fields(whole, place)
    _refuse_media(beside, "the conversation")
    messages = [one for at, given in enumerate(plain(listed, "A message"), 1) for one in _messages(given, at)]
    if (reply := next(filter(_is_given, map(whole.get, ("response", "choices"))), None)) is not None:
        *_, answer = _messages(plain(reply_in(reply), "The response"), len(listed) + 1)
        said = [[one.get(key) for key in ("role", "content", "tool_calls")] for one in (answer, messages[-1])]
        messages += [answer] * (said[0] != said[1])  # some logs have it in both places
    if (system := beside.get("system")) is not None:
        parts = as_data(system)  # Anthropic's may be a list of them, also in a table's cell
        content = parts if field_of(parts, "0.type") == "text" else system
        first, *_ = _messages({"role": "system", "content": plain(content, "The system message")}, 0)
        messages = [first] * (first != messages[0]) + messages
    tools = read_tools(beside.get("tools"))
    # ShareGPT, Anthropic and OpenAI's older requests list bare functions.
    tools = [_as_tool(one) if "from" in listed[0] or "input_schema" in one else one for one in tools]
    tools += map(_as_tool, read_tools(beside.get("functions")))
    limits = (re.fullmatch(r"([1-9]\d{0,9})(\.0)?", str(beside.get(name))) for name in _LIMITS)
    limit = next((int(number[1]) for number in limits if number), None)
    return Request(messages, tools, read_settings(beside.get("chat_template_kwargs")), limit)


def request_fields(record: Mapping[str, Any], place: str) -> dict[str, Any]:
    """What a request says beside the messages that are at `place`, or else at the top of its record."""
    names = [(name, f"{place.rpartition('.')[0]}.{name}") for name in REQUEST_FIELDS]
    found = ((name, field_of(record, way)) for name, inner in names for way in (name, inner))
    return {name: value for name, value in found if _is_given(value)}


def reply_in(response: object) -> Message:
    """The assistant's message in what a server answered."""
    response = as_data(response)
    for message in (*(field_of(response, name) for name in _REPLY_FIELDS), response):
        if isinstance(message, Mapping) and (message.get("role") or "tool_calls" in message or "content" in message):
            return {**message, "role": "assistant"}
    if isinstance(response, str):
        return {"role": "assistant", "content": response}
    raise InputError(
        f"The logged response has no choices[0].message. It is {str(response)[:80]!r}. In a batch, name the field "
        "that holds the answer, as in --column output=response.text. Or leave it out, and the model answers itself."
    )


def read_log(source: Source, encoding: str | None = None) -> Any:
    """The data in a file of JSON or JSON Lines, or the rows of a table."""
    from heedmap.models.data.files.reading import ReadOptions  # these bring pandas, which a list does not need
    from heedmap.models.data.files.streams import parquet_records
    from heedmap.models.data.files.tables import read_table

    if suffix_of(source) == ".parquet":
        return list(parquet_records(source)[2])
    if suffix_of(source) not in (".csv", ".tsv", ".xlsx"):
        if (data := _decoded(read_text(source, encoding), name_of(source))) is None:
            raise InputError(f"{name_of(source)} is empty. Choose a file with JSON in it.")
        return data
    table = read_table(source, expect=[*MESSAGE_FIELDS, "role", "from"], options=ReadOptions(encoding=encoding))
    names = [name.strip().lower() for name in table.columns]
    rows = zip(*map(table.text, table.columns), strict=True)
    return [{name: cell or None for name, cell in zip(names, row, strict=True)} for row in rows]


def read_tools(tools: object) -> list[Mapping[str, Any]]:
    """Their JSON schemas. A Python function is described by its signature and docstring, as transformers does it."""
    tools = _decoded(tools, "tools")
    tools = tools["tools"] if isinstance(tools, Mapping) and "tools" in tools else tools
    listed = [] if tools is None else as_list(tools)
    listed = listed and list(map(as_data, listed))
    if listed is None or not all(isinstance(one, Mapping) or callable(one) for one in listed):
        raise InputError('Give tools as a list such as [{"type": "function", "function": {"name": ...}}].')
    return plain([_described(one) if callable(one) else one for one in listed], "A tool")


def read_settings(template: object) -> Mapping[str, Any]:
    if not isinstance(template := as_data(template), Mapping | None):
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


def _is_given(value: Any) -> bool:
    """Not a blank, as JSON, a table or pandas has one."""
    return len(value) > 0 if isinstance(value, Sized) else value is not None and str(value) not in ("nan", "<NA>")


def _decoded(value: object, name: str) -> Any:
    """Text is JSON, JSON Lines or what Python prints. A blank one is None."""
    if not isinstance(value, str):
        return read_log(value) if isinstance(value, os.PathLike | Upload) else as_data(value)
    if (data := parsed(text := value.strip("\ufeff\x1a \t\r\n"))) is not None:
        return data
    lines = {at: line.strip() for at, line in enumerate(LINE_END.split(text), 1) if not re.match(_SAYS_NOTHING, line)}
    if len(lines) > 1 and all(line[0] in "{[" and line.removesuffix(",")[-1] in "]}" for line in lines.values()):
        return [parse_json(line.removesuffix(","), f"{name}, line {at},") for at, line in lines.items()]
    return parse_json("\n".join(lines.get(at, "") for at in range(1, max(lines) + 1)), name) if lines else None


def conversations_in(log: object, name: str = "messages") -> list[Any]:
    """Each conversation of a log that may hold one or many, as `read_request` takes it."""
    log = _decoded(log, name)

    def is_whole(one: object) -> bool:
        return is_conversation(one) or any(field_of(one, name) is not None for name in MESSAGE_FIELDS)

    listed = as_list(log)
    return listed if listed and not is_conversation(listed) and any(map(is_whole, listed)) else [listed or log]


def _one_conversation(log: object) -> Mapping[str, Any]:
    listed = conversations_in(log)
    if len(listed) > 1:
        raise InputError(
            f"This is a list of {len(listed):,} conversations, and one is explained at a time. Give one of them, or "
            "run them all with heedmap batch or on the Data set page."
        )
    if not isinstance(one := _decoded(listed[0], "messages"), Mapping):
        return {"messages": as_list(one)}
    return {"messages": [one]} if is_message(one) and not any(name in one for name in MESSAGE_FIELDS) else one


def _messages(given: dict[str, Any], number: int) -> Iterator[Message]:
    """Several, where Anthropic's results of tools are parts of one message. The system's has the number 0."""
    if isinstance(given.get("from"), str):
        given = {"role": given.pop("from"), "content": given.pop("value", None)} | given
    if not isinstance(given.get("role"), str):
        raise InputError(f"Each message needs a role and its content. {_HOW_TO_GIVE_MESSAGES}")
    # Logs write null for what a message lacks, and templates only ask whether the key is there.
    message = {key: value for key, value in given.items() if value is not None and value != []}
    role, which = _ROLES.get(given["role"].strip().lower(), given["role"]), f"message {number}"
    which = which if number else "the system message"
    _refuse_media(message, which)
    calls = [*_several(message.pop("tool_calls", [])), *_several(message.pop("function_call", []))]
    thoughts = [message.pop(key) for key in (REASONING, "reasoning", "thinking") if key in message]
    if "content" not in given and not (calls or thoughts) and (role == "user" or message.keys() - MESSAGE_KEYS):
        raise InputError(f"Message {number} has no content. {_HOW_TO_GIVE_MESSAGES}")
    if role == "function_call":  # ShareGPT's turn, whose text is the call as JSON
        role, calls = "assistant", calls + _several(message.pop("content", []))

    texts, has_results = [], False
    for part in _parts(message.pop("content", ""), role, which):
        if (kind := part.get("type")) == "tool_use":
            calls.append(part)
        elif kind in ("thinking", "reasoning"):
            thoughts.append(part.get(kind, part.get("text")))
        elif kind == "tool_result":
            has_results, result = True, {"role": "tool", "tool_call_id": part.get("tool_use_id")}
            yield from _messages(result | {"content": part.get("content")}, number)
        elif isinstance(text := part.get("text", part.get("refusal")), str):
            texts.append(text)
        else:
            raise _unreadable(which, f"a part of the type {str(kind or next(iter(part), ''))[:40]!r}")
    if not all(isinstance(thought, str) for thought in thoughts):
        raise InputError(f"The reasoning of {which} must be text.")
    if has_results and not texts:
        return
    texts += [str(message.pop("refusal"))] if "refusal" in message else []
    message |= {"role": role, "content": "\n".join(filter(None, texts))}
    message |= {REASONING: "\n".join(dict.fromkeys(filter(None, thoughts)))} if any(thoughts) else {}
    yield message | ({"tool_calls": [_call(call, number) for call in calls]} if calls else {})


def _parts(content: object, role: str, which: str) -> list[dict[str, Any]]:
    """Chat APIs give the content as text or as a list of parts. A tool's result may also be logged as its data."""
    listed: list[Any] = content if isinstance(content, list) else [content]
    has_types = any(isinstance(part, dict) and _PART_TYPES.fullmatch(str(part.get("type"))) for part in listed)
    if role == "tool" and not isinstance(content, str) and not (has_types and listed is content):
        return [{"text": json.dumps(content, ensure_ascii=False)}]
    if not all(isinstance(part, str | dict) for part in listed):
        raise InputError(f"The content of {which} must be text, not {type(content).__name__}.")
    return [{"text": part} if isinstance(part, str) else part for part in listed]


def _several(calls: object) -> list[Any]:
    calls = as_data(calls)
    return calls if isinstance(calls, list) else [calls] if calls else []


def _call(call: object, number: int) -> Mapping[str, Any]:
    if isinstance(call, dict) and "function" not in call:  # it has no wrapping but in OpenAI's tool_calls
        arguments = next((call[key] for key in ("arguments", "input", "args", "parameters") if key in call), None)
        bare = {"type": "function", "function": {"name": call.get("name"), "arguments": arguments}}
        call = ({"id": call["id"]} if call.get("id") else {}) | bare
    function = call.get("function") if isinstance(call, dict) else None
    name = field_of(function, "name")
    if not (isinstance(call, dict) and isinstance(function, dict) and isinstance(name, str) and name):
        raise InputError(f'A tool call in message {number} needs a "function" with its "name" and "arguments".')
    arguments = function.get("arguments") or {}
    try:
        arguments = plain(parse_json(arguments), "") if isinstance(arguments, str) else arguments
    except InputError:  # the model wrote broken JSON, which may be the very thing to explain
        arguments = str(arguments)
    return call | {"function": function | {"arguments": arguments}}


def _as_tool(function: Mapping[str, Any]) -> Mapping[str, Any]:
    renamed = {"parameters" if key == "input_schema" else key: value for key, value in function.items()}
    return function if "function" in function else {"type": "function", "function": renamed}


def _refuse_media(holder: Mapping[str, Any], which: str) -> None:
    if media := next((name for name in _MEDIA if as_data(holder.get(name))), None):
        raise _unreadable(which, repr(media))


def _unreadable(which: str, what: str) -> InputError:
    return InputError(f"Heedmap reads only text, and {which} has {what}. Take it out, or put words in its place.")


def _described(function: Any) -> Mapping[str, Any]:
    from transformers.utils import get_json_schema

    try:
        return get_json_schema(function)
    except Exception as error:  # it has two kinds of its own, and lets others through
        raise InputError(f"A tool cannot be described from its function: {error}") from error
