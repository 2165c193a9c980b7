"""What a chat model is given, its units, and the same conversation with some of them deleted.

Every part of a conversation is a unit, and is measured. Those that ask are marked, since they are not documents.
"""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import regex

from heedmap.attribution.errors import InputError, Question, require_whole
from heedmap.attribution.units import Unit
from heedmap.models.data.conversations import (
    MOST_CHARACTERS,
    REASONING,
    Message,
    Request,
    as_list,
    characters_in,
    read_request,
    read_settings,
    read_tools,
    require_total,
)
from heedmap.models.data.documents import read_document
from heedmap.models.data.files.source import Upload, name_of
from heedmap.models.tasks.chat.fields import Path, fields_of, is_json, leaves, replaced, without_fields
from heedmap.models.tasks.chat.reasoning import reasoning_in
from heedmap.models.tasks.chat.schema import ChatInputs, Text
from heedmap.models.text.model import is_file_name
from heedmap.models.text.spans import (
    Span,
    line_spans,
    own_spans,
    require_text,
    retyped,
    sentence_spans,
    trimmed,
    word_spans,
)

_TEXT_KEYS = ("text", "content", "page_content")  # where retrieval libraries put a document's text
_SAME_ROLE = {"ipython": "tool"}
_SPLITTERS: Mapping[str, Callable[[str], list[Span]]] = {
    "sentences": sentence_spans,
    "lines": line_spans,
    "words": word_spans,
}
# It ends in a question mark. Or, as people type in a chat, it opens as an English question and ends in no mark at all.
_QUESTION = regex.compile(
    r"""(?is).*[?？؟]["'”’)]*
    | (?:is|are|was|were|do|does|did|can|could|will|would|should|has|have|what|when|where|which|who|why|how)\b
      (?!\ not\b)[^:]*\w""",
    regex.VERBOSE,
)
_LONGEST_FIELD = 200  # characters. A longer string is prose, such as a document that a search returned


@dataclass(frozen=True, kw_only=True)
class Conversation:
    """The texts that units are cut from, and how the model gets them.

    They are documents, or else the messages' contents in order, and after those the calls, reasoning and descriptions.
    """

    texts: Sequence[Text]
    titles: Sequence[str]
    request: Callable[[Mapping[int, str]], Request]  # for the template, with some texts changed
    inputs: Mapping[str, Any]  # as a result keeps them
    question: str  # or the user's last message
    answer: Message | None = None  # that the messages end on
    warnings: Sequence[str] = ()
    max_tokens: int | None = None  # of a logged request

    @property
    def has_messages(self) -> bool:
        return "messages" in self.inputs

    def units(self, level: str | Sequence[Sequence[int]]) -> list[Unit]:
        """In the order in which they were said, with the tools' descriptions first."""
        whole = "messages" if self.has_messages else "documents"
        if not isinstance(level, str):
            units = [self._unit(at, span) for at, spans in self._own(level).items() for span in spans]
        elif level in (*_SPLITTERS, whole):
            units = [unit for at, one in enumerate(self.texts) if one.text.strip() for unit in self._cut(at, level)]
        else:
            raise InputError(f"This input has no {level}. Choose units from: {', '.join(_SPLITTERS)}, {whole}.")
        return sorted(units, key=lambda unit: self.texts[unit.document].order)

    def without(self, deleted: Iterable[Unit]) -> Request:
        """What the model is given, retyped without these units."""
        by_text = defaultdict(list)
        for unit in deleted:
            by_text[unit.document].append(unit)
        return self.request(
            {
                at: (without_fields if "field" in units[0].details else retyped)(
                    self.texts[at].text, [(unit.start, unit.end) for unit in units]
                )
                for at, units in by_text.items()
            }
        )

    @cached_property
    def _asking(self) -> dict[int, list[Span]]:
        """By text: the last question of each of the user's messages, or all of the last one if it is one sentence."""
        said = {at: one.text for at, one in enumerate(self.texts) if one.role == "user"}
        asking = {at: questions_in(text)[-1:] for at, text in said.items()}
        if said and len(sentences := sentence_spans(last := said[max(said)])) == 1 and not is_json(last):
            asking[max(said)] = sentences
        return asking

    def _cut(self, at: int, level: str) -> list[Unit]:
        """A call is never divided, since the template writes it. Nor is a description, short of its words."""
        text, kind = self.texts[at].text, self.texts[at].kind
        if level not in _SPLITTERS or kind == "call" or (kind == "description" and level != "words"):
            return [self._unit(at, trimmed(text, (0, len(text))))]
        if level == "sentences" and is_json(text) and (fields := list(self._fields(at))):
            return fields
        # A template finds earlier reasoning by its marks, so those belong to no unit.
        pieces = (self.texts[at].role == "assistant" and reasoning_in(text)) or [(0, len(text))]
        return [
            self._unit(at, (first + start, first + end))
            for first, last in pieces
            for start, end in _SPLITTERS[level](text[first:last])
        ]

    def _fields(self, at: int) -> Iterator[Unit]:
        text = self.texts[at].text
        for field in fields_of(text):
            is_prose = field.value and field.value[1] - field.value[0] > _LONGEST_FIELD
            sentences = sentence_spans(text, *field.value) if field.value and is_prose else []
            for start, end in sentences if len(sentences) > 1 else [field.whole]:
                if text[start:end].strip():
                    yield self._unit(at, (start, end), field=field.name)

    def _own(self, spans: Sequence[Any]) -> dict[int, list[Span]]:
        """The user's own units, by text. They may leave the text's number out where only one can be meant."""
        rows = [as_list(span) or [] for span in as_list(spans) or [None]]
        if all(len(row) == 2 and hasattr(row[1], "__index__") for row in rows):
            fitting = [at for at, one in enumerate(self.texts) if len(one.text) >= max(end for _, end in rows)]
            if len(fitting) > 1:
                choices = {self.titles[at]: [[at, *row] for row in rows] for at in fitting}
                raise Question("These units could be in more than one text.", "units", choices)
            longest = max(range(len(self.texts)), key=lambda at: len(self.texts[at].text))
            rows = [[longest, *row] for row in rows]
        if any(len(row) != 3 for row in rows):
            raise InputError("Give units of your own as [[start, end], ...], or as [[document, start, end], ...].")
        by_text = defaultdict(list)
        for at, *span in rows:
            require_whole("A unit's document", at, 0, len(self.texts) - 1)
            by_text[int(at)].append(span)
        return {
            at: [(0, len(one.text))] if (one := self.texts[at]).kind == "call" else own_spans(one.text, own)
            for at, own in sorted(by_text.items())
        }

    def _unit(self, at: int, span: Span, **more: str) -> Unit:
        source, (start, end) = self.texts[at], span
        details: dict[str, Any] = {"start": start, "end": end, "document": at, **more}
        if source.kind == "question":
            details["question"] = True
        if source.role:
            details |= {"message": source.message, "role": source.role}
        if any(first <= start and end <= last for first, last in self._asking.get(at, ())):
            details["asks"] = True
        return Unit("message" if self.has_messages else "passage", source.text[start:end], details)


def questions_in(text: str) -> list[Span]:
    return [span for span in sentence_spans(text) if _QUESTION.fullmatch(text, *span)]


def conversation_of(inputs: ChatInputs, most: int, *, is_answered: bool) -> Conversation:
    """A question with its documents, or whole messages. Together they may not have over `most` characters.

    An empty passage is a mistake, unless the question `is_answered` already: a log has such rows.
    """
    most = min(most, MOST_CHARACTERS)
    if inputs.messages is None:
        if inputs.question is None or inputs.passage is None:
            raise InputError("A chat model needs a question and a passage, or a whole conversation as messages.")
        if inputs.turn is not None:
            raise InputError("turn picks one of the assistant's messages. Give the conversation as messages.")
        return _from_documents(inputs, most, is_answered=is_answered)
    has_passage = inputs.passage is not None and as_list(inputs.passage) != []
    if has_passage or inputs.question is not None or inputs.system is not None:
        raise InputError("messages is the whole conversation. Leave question, passage and system out.")
    return _from_messages(inputs, most)


def _from_documents(inputs: ChatInputs, most: int, *, is_answered: bool) -> Conversation:
    listed = as_list(inputs.passage)
    documents, titles, warnings, total = [], [], list[str](), 0
    for number, document in enumerate([inputs.passage] if listed is None else listed, 1):
        text, title, notes = _document(document)
        documents.append(_text("passage", "" if text is None else text, most))
        require_total(total := total + len(documents[-1]), most)  # as it grows, so that no more files are read
        titles.append(title or ("Document" if listed is None else f"Document {number}"))
        warnings += notes
    is_empty = not any(map(str.strip, documents))
    if is_empty and not is_answered:
        raise InputError("The passage is empty. Type or upload one.")
    system = (
        [] if inputs.system is None else [{"role": "system", "content": _text("system message", inputs.system, most)}]
    )
    question = require_text("question", inputs.question, most)
    tools, template = read_tools(inputs.tools), read_settings(inputs.template)
    total += characters_in([question, system, tools, template])
    require_total(total, most, what="The documents, the question, the tools and the settings have")

    def asking(question: str, documents: Iterable[str]) -> Request:
        """The question comes last, so that it can be asked again of documents that have been read once."""
        context = "\n\n".join(text for text in documents if text.strip())
        user = {"role": "user", "content": f"Context: {context}\n\nQuestion: {question}"}
        return Request([*system, user], tools, template)

    kept = {"question": question, "passage": documents[0] if listed is None else documents}
    kept |= ({"system": system[0]["content"]} if system else {}) | _extras(tools, template)
    conversation = Conversation(
        texts=[Text(text=text) for text in documents],
        titles=titles,
        request=lambda changed: asking(question, (changed.get(at, text) for at, text in enumerate(documents))),
        inputs=kept,
        question=question,
        warnings=warnings,
    )
    if not is_empty:
        return conversation
    return replace(  # a search found no documents. The question stands in as the one text, since a result needs a unit
        conversation,
        texts=[Text(text=question, kind="question")],
        titles=["Question"],
        request=lambda changed: asking(changed.get(0, question), []),
        inputs=kept | {"passage": []},
    )


def _document(document: object) -> tuple[object, str, Sequence[str]]:
    """What should be its text, its title if it has one, and notes on how it was read."""
    if isinstance(document, os.PathLike | Upload):
        try:
            read = read_document(document)
        except Question as unclear:  # of the encoding, for which a list of documents has no argument
            raise InputError(f"{unclear.doubt} Save it as UTF-8.") from None
        return read.text, name_of(document), read.notes
    if isinstance(document, Mapping):
        text = next((document[key] for key in _TEXT_KEYS if key in document), document)
        return text, str(document.get("title") or ""), ()
    if isinstance(document, str) and is_file_name(document):
        raise InputError(
            f"“{document.strip()[:80]}” is a file's name, and not its text. Upload the file, or give it as a "
            'pathlib.Path or with --passage-file. To have the model read the name itself, give {"text": name}.'
        )
    return document, "", ()


def _from_messages(inputs: ChatInputs, most: int) -> Conversation:
    log = read_request(inputs.messages)
    tools = log.tools if inputs.tools is None else read_tools(inputs.tools)
    template = {**log.template, **read_settings(inputs.template)}
    messages = _up_to_turn(log.messages, inputs.turn)
    answer = messages[-1] if messages[-1]["role"] == "assistant" else None
    data = {"messages": messages[:-1] if answer else messages, "tools": tools}
    require_total(characters_in([data, template]), most, what="The messages, the tools and the settings have")
    paths, titles, texts = zip(*_texts_of(data), strict=True) if data["messages"] else ((), (), ())
    for title, one in zip(titles, texts, strict=True):
        _text(f"text of {title[0].lower()}{title[1:]}", one.text, most)
    asked = [one.text for one in texts if one.role == "user" and one.text.strip()]
    if not asked:
        raise InputError('No message has both the role "user" and some text, so there is nothing to answer.')

    def request(changed: Mapping[int, str]) -> Request:
        """A deleted message leaves its role in place, since many templates insist that roles take turns."""
        left = data
        for at, text in changed.items():
            if texts[at].kind != "call" or not text:
                left = replaced(left, paths[at], text)
        return Request([_less_deleted_calls(message) for message in left["messages"]], left["tools"], template)

    kept = {"messages": messages, **_extras(tools, template)}
    return Conversation(
        texts=texts,
        titles=titles,
        request=request,
        inputs=kept,
        question=asked[-1],
        answer=answer,
        max_tokens=log.max_tokens,
    )


def _up_to_turn(messages: Sequence[Message], turn: int | None) -> list[Message]:
    if turn is None:
        return list(messages)
    ends = [number for number, message in enumerate(messages, 1) if message["role"] == "assistant"]
    if not 0 < abs(turn) <= len(ends):
        raise InputError(
            f"The assistant has {len(ends):,} turns here, so there is no turn {turn}. Count from 1, or back from -1."
        )
    return list(messages[: ends[turn - (turn > 0)]])


def _texts_of(data: Mapping[str, Any]) -> Iterator[tuple[Path, str, Text]]:
    """Each text of a request, with the way to it and its title."""
    messages = data["messages"]
    for at, message in enumerate(messages):
        role = _SAME_ROLE.get(message["role"], message["role"])
        text = Text(text=message["content"], role=role, message=at)
        yield ("messages", at, "content"), f"Message {at + 1} ({message['role']})", text
    for at, message in enumerate(messages):
        if isinstance(reasoning := message.get(REASONING), str):
            text = Text(text=reasoning, role="assistant", message=at, kind="reasoning")
            yield ("messages", at, REASONING), f"Message {at + 1} (reasoning)", text
        for number, call in enumerate(message.get("tool_calls", ())):
            name, arguments = call["function"]["name"], json.dumps(call["function"]["arguments"], ensure_ascii=False)
            text = Text(text=f"{name}({arguments})", role="assistant", message=at, kind="call")
            yield ("messages", at, "tool_calls", number), f"Message {at + 1} (call)", text
    for at, tool in enumerate(data["tools"]):
        function = tool["function"] if isinstance(tool.get("function"), dict) else tool
        for path, value in leaves(tool):
            if path[-1] == "description" and isinstance(value, str):
                parameter = f", {path[-2]}" if "properties" in path[:-2] else ""
                text = Text(text=value, role="tools", kind="description")
                yield ("tools", at, *path), f"Tool {function.get('name', at + 1)}{parameter}", text


def _less_deleted_calls(message: Message) -> Message:
    if "tool_calls" not in message:
        return message
    others = {key: value for key, value in message.items() if key != "tool_calls"}
    calls = list(filter(None, message["tool_calls"]))
    return others | {"tool_calls": calls} if calls else others


def _extras(tools: Sequence[Any], template: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in {"tools": tools, "template": template}.items() if value}


def _text(name: str, text: object, most: int) -> str:
    """One among several may be blank, and keeps its place so that the others keep their numbers."""
    return text if isinstance(text, str) and not text.strip() else require_text(name, text, most)
