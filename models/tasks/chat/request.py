"""From the user's arguments to a conversation."""

import json
import os
from collections.abc import Mapping
from typing import Any

from heedmap.attribution.errors import InputError, Question
from heedmap.models.data.documents import read_document
from heedmap.models.data.files.source import Upload, name_of, parse_json
from heedmap.models.tasks.chat.conversation import (
    AskedOfDocuments,
    AskedOfNothing,
    Conversation,
    Dialogue,
    Stretch,
    question_in,
)
from heedmap.models.text.file_names import is_file_name
from heedmap.models.text.units import require_text

TEXT_KEYS = ("text", "content", "page_content")  # where retrieval libraries put a document's text
MESSAGES = 'Give messages as a list such as [{"role": "user", "content": "..."}].'


def conversation_of(
    question: object, passage: object, system: object, messages: object, most: int, *, is_answered: bool
) -> tuple[Conversation, str | None]:
    """With the answer that the messages end on, if they do. No text may have over `most` characters.

    An empty passage is a mistake, unless the question `is_answered` already: a log has such rows.
    """
    if messages is None:
        if question is None or passage is None:
            raise InputError("A chat model needs a question and a passage, or a whole conversation as messages.")
        return _asked(question, passage, system, most, is_answered=is_answered), None
    if question is not None or system is not None or (passage is not None and _as_list(passage) != []):
        raise InputError("messages is the whole conversation. Leave question, passage and system out.")
    return _dialogue(messages, most)


def _asked(question: object, passage: object, system: object, most: int, *, is_answered: bool) -> Conversation:
    listed = _as_list(passage)
    texts, titles, warnings = [], [], list[str]()
    for number, document in enumerate([passage] if listed is None else listed, 1):
        title = "Document" if listed is None else f"Document {number}"
        if isinstance(document, os.PathLike | Upload):
            try:
                read = read_document(document)
            except Question as unclear:  # of the encoding, for which a list of documents has no argument
                raise InputError(f"{unclear.doubt} Save it as UTF-8.") from None
            title, document = name_of(document), read.text
            warnings += read.notes
        elif isinstance(document, Mapping):
            title = str(document.get("title") or title)
            document = next((document[key] for key in TEXT_KEYS if key in document), document)
        elif isinstance(document, str) and is_file_name(document):
            raise InputError(
                f"“{document.strip()[:80]}” is a file's name, and not its text. Upload the file, or give it as a "
                'pathlib.Path or with --passage-file. To have the model read the name itself, give {"text": name}.'
            )
        texts.append(_text("passage", "" if document is None else document, most))
        titles.append(title)
    is_empty = not any(map(str.strip, texts))
    if is_empty and not is_answered:
        raise InputError("The passage is empty. Type or upload one.")
    system = None if system is None else _text("system message", system, most)
    asked = require_text("question", question, most)
    if is_empty:
        return AskedOfNothing([asked], ["Question"], warnings, Stretch(0, 0, len(asked)), asked, system, True)
    return AskedOfDocuments(texts, titles, warnings, None, asked, system, listed is not None)


def _dialogue(messages: object, most: int) -> tuple[Conversation, str | None]:
    given = _as_list(parse_json(messages, "messages") if isinstance(messages, str) else messages)
    if not given or not all(isinstance(one, Mapping) and isinstance(one.get("role"), str) for one in given):
        raise InputError(f"Each message needs a role and its content. {MESSAGES}")
    try:
        given = json.loads(json.dumps([dict(message) for message in given], allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InputError(f"A message holds something other than plain data. {MESSAGES}") from error
    texts = [_text(f"content of message {number}", _content(one), most) for number, one in enumerate(given, 1)]
    answer = None
    if given[-1]["role"] == "assistant":
        given, answer = given[:-1], texts.pop()
        if not answer.strip():
            raise InputError("The last message is the assistant's, and has no text to explain. Leave it out.")
    asking = [at for at, message in enumerate(given) if message["role"] == "user" and texts[at].strip()]
    if not asking:
        raise InputError(f'No message has both the role "user" and some text. {MESSAGES}')
    (start, end), is_plain = question_in(last := texts[asking[-1]])
    guess = (
        f"“{last[start:end][:80]}” was taken to be the question, so it is never cited. If it is a "
        "source, give the question a message of its own, or use question and passage."
    )
    titles = [f"Message {number} ({message['role']})" for number, message in enumerate(given, 1)]
    return Dialogue(texts, titles, () if is_plain else (guess,), Stretch(asking[-1], start, end), given), answer


def _content(message: Mapping[str, Any]) -> object:
    """Chat APIs also give content as a list of parts, and none at all beside a call of a tool."""
    content = message.get("content", "" if "tool_calls" in message else None)
    if isinstance(content, list) and all(isinstance(one, dict) and isinstance(one.get("text"), str) for one in content):
        return "\n".join(part["text"] for part in content)
    return "" if content is None and "tool_calls" in message else content


def _text(name: str, text: object, most: int) -> str:
    """One among several may be blank, and keeps its place so that the others keep their numbers."""
    return text if isinstance(text, str) and not text.strip() else require_text(name, text, most)


def _as_list(value: Any) -> list[Any] | None:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple) and not isinstance(value, Upload) else None
