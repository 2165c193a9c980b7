"""What is particular to a chat model's logs: rows that are whole requests, their turns, and DeepEval's columns."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from heedmap.attribution.errors import InputError
from heedmap.models.data.conversations import MESSAGE_KEYS, Message, read_request, reply_in, request_fields
from heedmap.models.data.files.nested import as_data, field_of, holds_objects, is_conversation, is_message
from heedmap.models.data.files.reading import ReadOptions
from heedmap.models.data.files.roles import ColumnRoles, Role, sample
from heedmap.models.data.files.tables import Table, key_of

MESSAGES, TURN = "messages", "turn"
EVERY_TURN = "all"  # as a batch's `turn`
NEXT_TURN = (
    "Where a log does not end on the assistant's message, the model writes the next one, and that is explained. "
    f"For the logged ones, set turn to -1 or to {EVERY_TURN}."
)

_RETRIEVED = "retrieval_context"  # DeepEval's name for what the model read. Its `context` is what it should have read
_ONLY_REPLIES = ("actualoutput", "choices", "responsechoices")  # these never hold the right answers


def as_log_row(record: Any) -> Any:
    return {MESSAGES: record} if is_conversation(record) else record


def are_messages(records: Sequence[Any]) -> bool:
    """Whether the rows are one conversation. With any other column, they could be of several."""
    return bool(records) and all(is_message(one) and one.keys() <= MESSAGE_KEYS for one in records)


def holds_messages(value: Any) -> bool:
    return is_conversation(value := as_data(value)) or is_conversation(as_data(field_of(value, MESSAGES)))


def is_by_chance(role: str, columns: ColumnRoles, values: Sequence[Any]) -> bool:
    """Whether a log's column only has an argument's name. `values` are its first few."""
    table, conversations = columns.table, columns.get(MESSAGES)
    if role == MESSAGES:
        return not any(map(holds_messages, values)) and key_of(conversations or "") != MESSAGES
    if role == "template":
        return not any(map(holds_objects, map(as_data, values)))
    if role in ("method", "seed"):  # the request's own
        return "POST" in values or bool(conversations and table.find("model"))
    if role == "question" and key_of(columns.get(role) or "") == "input":  # it is DeepEval's beside its other names
        return bool(conversations) or not (columns.get("passage") or table.find("actual_output"))
    if role == "output":  # the user has taken a field of it for the right answer
        return (columns.get("label") or "").startswith(f"{columns.get(role)}.")
    return role == "support" or (role == TURN and not conversations)  # one model checks a whole batch


def is_reply(columns: ColumnRoles, column: str, values: Sequence[Any]) -> bool:
    """Whether a column is known to hold what the model answered, and not what it should have."""
    is_request = "." in (columns.get(MESSAGES) or "") or bool(columns.get(MESSAGES) and columns.table.find("model"))
    is_response = key_of(column) == "response" and (is_request or any(map(_is_completion, values)))
    return is_response or key_of(column) in _ONLY_REPLIES


def with_known_columns(table: Table, first: Sequence[Mapping[str, Any]], options: ReadOptions) -> ReadOptions:
    """With the roles that names alone would leave in doubt, unless the user has settled them."""
    taken = {None, *map(table.find, (*options.column_names, *options.unused))}
    known: dict[str, tuple[str, ...]] = {}
    choices = table.find("choices", "response.choices")  # a completion's, or else a quiz's
    if choices not in taken and any(is_message(field_of(record, f"{choices}.0.message")) for record in first):
        known["output"] = (str(choices),)
    read, ideal = table.find(_RETRIEVED), table.find("context")
    if (
        read
        and ideal
        and taken.isdisjoint((read, ideal))
        and not ("passage" in options.columns or table.find("passage"))
    ):
        known["passage"] = (read,)
        if not sample(table, read) and sample(table, ideal):
            doubt = (
                f"In {table.name}, {read!r} is blank, and {ideal!r} holds documents that the model may not have read."
            )
            answers = {f"It read {ideal!r}": {"passage": ideal}, "It had no documents": {"passage": read}}
            raise ColumnRoles(table, [Role("passage")], known).question(doubt, answers)
    return replace(options, chosen=tuple((known | options.columns).items()))


def separator_of(columns: ColumnRoles, column: str, cells: Sequence[str]) -> str:
    """What divides the documents in a table's cell. DeepEval writes | between them, and also reads ;."""
    texts = [cell for cell in cells if not isinstance(as_data(cell), list)]
    if key_of(column) != key_of(_RETRIEVED):
        return ""
    signs = [sign for sign in "|;" if any(sign in text for text in texts)]
    doubtful = r"(?m)^ *\||\| *$" if "|" in signs else r";\S"  # a row of a Markdown table; no sentence's semicolon
    if not any(re.search(doubtful, text) for text in texts):
        return "|" if "|" in signs else ""
    choices = {f"“{sign}” divides the documents": {"passage": f"{column}[{sign}]"} for sign in signs}
    doubt = (
        f"In {columns.table.name}, a cell of {column!r} could be one document, or several with “{signs[0]}” between."
    )
    raise columns.question(doubt, choices | {"Each cell is one document": {"passage": f"{column}[]"}})


def request_arguments(
    given: Mapping[str, Any], rest: Mapping[str, Any], column: str, chosen: Collection[str]
) -> dict[str, Any]:
    """A row's arguments, with the rest of its request and any logged reply made part of its conversation.

    Args:
        rest: The row's fields that have no role.
        column: The one that holds the messages.
        chosen: The roles that the user has settled.
    """
    arguments = dict(given)
    reply = reply_in(arguments.pop("output")) if _is_completion(arguments.get("output")) else None
    if MESSAGES not in arguments:
        return arguments | ({"output": _text_of(reply)} if reply else {})
    log = as_data(arguments.pop(MESSAGES))
    whole = {name: value for name, value in request_fields(rest, column).items() if name not in chosen}
    whole |= log if isinstance(log, Mapping) else {MESSAGES: log}
    whole |= {name: arguments.pop(name) for name in ("system", "tools", "max_tokens") if name in arguments}
    request = read_request(whole | ({"response": reply} if reply else {}))
    for name, role in (("question", "user"), ("output", "assistant")):  # a log may repeat these beside the messages
        said = [message["content"] for message in request.messages if message["role"] == role][-1:]
        if said == [arguments.get(name)] and (role == "user" or request.messages[-1]["role"] == role):
            del arguments[name]
    limited = {MESSAGES: request.messages, "max_tokens": request.max_tokens}
    extras = {name: value for name, value in (("tools", request.tools), ("template", request.template)) if value}
    return {MESSAGES: limited if request.max_tokens else request.messages, **extras, **arguments}


def turns_of(arguments: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The arguments that explain each of the assistant's messages, and a given output as the last."""
    if MESSAGES not in arguments:
        raise InputError(f"turn={EVERY_TURN} is for conversations, and this input has no messages.")
    messages = list(read_request(arguments[MESSAGES]).messages)
    others = {name: value for name, value in arguments.items() if name != "output"}
    messages += [{"role": "assistant", "content": str(arguments["output"])}] if "output" in arguments else []
    ends = [number for number, message in enumerate(messages, 1) if message["role"] == "assistant"]
    if not ends:
        raise InputError("The assistant says nothing in this conversation, so it has no turn to explain.")
    return (others | {MESSAGES: messages[:end], TURN: turn} for turn, end in enumerate(ends, 1))


def some_end_unanswered(columns: ColumnRoles, records: Sequence[Mapping[str, Any]]) -> bool:
    """Whether the model would write the next turn of any of these conversations."""

    def is_unanswered(log: Any) -> bool:
        try:
            return holds_messages(log) and read_request(as_data(log)).messages[-1]["role"] != "assistant"
        except InputError:  # which its own row reports
            return False

    column = None if columns.get(TURN) or columns.get("output") else columns.get(MESSAGES)
    return column is not None and any(is_unanswered(field_of(record, column)) for record in records)


def _is_completion(value: Any) -> bool:
    """An object that a server sent. An answer may itself be JSON, so one in a table's cell must show that it is."""
    if not isinstance(value, str):
        return holds_objects(as_data(value))
    data = as_data(value)
    return is_message(data) or any(
        is_message(field_of(data, f"{way}0.message")) for way in ("choices.", "body.choices.", "")
    )


def _text_of(reply: Message) -> str:
    *_, message = read_request([reply]).messages
    if "tool_calls" in message:
        raise InputError("The logged reply calls a tool. Give the conversation as messages to explain that.")
    return str(message["content"])
