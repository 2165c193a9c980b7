"""A result as a row of a batch: its task's columns, and whether its prediction agrees with the label.

`Scoring` does both from the task's typed prediction, so a new task needs nothing here. Its subclasses say what the
types cannot: how an answer is marked, what stands for the input, which units of different inputs are alike, and how
a stored input is run again.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from heedmap.attribution.errors import InputError
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.schema import Record
from heedmap.attribution.units import Unit
from heedmap.models.batch.folder import COLUMNS, EXPLANATIONS, Row
from heedmap.models.batch.labels import (
    FROM_1,
    IN_NAMES,
    LABEL_NUMBERS,
    ClassLabels,
    is_among,
    normalised,
    number_in,
    truths_in,
)
from heedmap.models.core.registry import task_named
from heedmap.models.core.schema import NO_LABEL, ClassPrediction
from heedmap.models.data.files.reading import Reading
from heedmap.models.data.patients.record import HOUR, Kind
from heedmap.models.data.patients.record import Record as PatientRecord
from heedmap.models.evaluation.metrics import exact_match, f1, holds_answer
from heedmap.models.tasks.chat.schema import ChatDisplay, citations, question_of
from heedmap.models.tasks.classify.schema import Word, in_full
from heedmap.models.tasks.module.schema import ModuleDisplay
from heedmap.models.tasks.qa.schema import Answer
from heedmap.models.tasks.risk.schema import Risk

EITHER = " | "  # between the right answers in a row's `label`
IN_QUESTION, IN_SECOND = " (question)", " (second text)"  # after a word, which is pooled apart from the main text's
_LONGEST_INPUT = 200
_NO_TEXT = {"n/a", "N/A", "#N/A", "NA", "NaN", "NULL"}  # as programs write a gap; "?" and "null" may be real answers
_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-"}
_COLUMN_TYPES: dict[Any, pa.DataType] = {str: pa.string(), float: pa.float64(), int: pa.int64(), bool: pa.bool_()}


def scoring_for(task: str) -> "Scoring":
    prediction = task_named(task).prediction
    if task in SCORINGS:
        return SCORINGS[task](task)
    if issubclass(prediction, ClassPrediction):
        return ClassScoring(task)
    fields = _plain_fields(prediction)
    return NumberScoring(task) if fields.get(_main_field(fields)) == pa.float64() else Scoring(task)


def _plain_fields(prediction: type[Record]) -> dict[str, pa.DataType]:
    """Those that a result stores and that fit in a cell, each with its column's type."""
    types = _COLUMN_TYPES | {kind | None: column for kind, column in _COLUMN_TYPES.items()}
    stored = {name: field.annotation for name, field in prediction.model_fields.items() if not field.exclude}
    return {name: types[kind] for name, kind in stored.items() if kind in types}


def _main_field(fields: Mapping[str, pa.DataType]) -> str:
    """The one that is shown and marked: `label`, or else the first text, or else the first of all."""
    texts = [name for name, kind in fields.items() if kind == pa.string()]
    return "label" if "label" in fields else next(iter([*texts, *fields]), "label")


class Scoring:
    """Each plain field of the prediction is a column, and its main field is marked as text.

    A marked row has `correct`, or a regression's `absolute_error`.
    """

    only_fields: Sequence[str] = ()  # the prediction's fields that are columns, if not all are
    more_columns: ClassVar[Mapping[str, pa.DataType]] = {}  # which `mark` or `row` fills
    of_one_input: Collection[str] = ("units",)  # the arguments that no answer could settle for all inputs

    # How a summary is worded.
    accuracy = "Accuracy"  # what the share of right rows is called
    nouns = ""  # what units are pooled into; by default, words or features
    subject = ""  # completes "The score is that of ..."
    remark = ""  # on how rows are marked
    probabilities: ClassVar[Mapping[str, str]] = {"confidence": "Confidence"}  # columns to list, and their titles
    listed: ClassVar[Mapping[str, str]] = {}  # further columns to list, and their titles
    lists_input = True
    measured = ""  # what `measures` gives of a feature, if anything

    predicts_alone = True  # `predict` costs far less than an explanation

    def __init__(self, task: str) -> None:
        self.task = task
        self.texts = [field.name for field in task_named(task).texts]
        self.nouns = self.nouns or ("words" if self.texts else "features")
        fields = _plain_fields(task_named(task).prediction)
        self.main_field = _main_field(fields)
        own = [name for name in self.only_fields or fields if name not in (*COLUMNS, *EXPLANATIONS.names)]
        self.columns = pa.schema({**{name: fields[name] for name in own}, **self.more_columns})

    @property
    def has_classes(self) -> bool:
        """Whether predictions and labels come from one short list."""
        return self.main_field == "label"

    def among(self, labels: Iterable[Any], numbering: str | None) -> Self:
        """Learn what a data set's labels say together, and how it numbers its classes if that was said."""
        if numbering is not None:
            raise InputError(f"{LABEL_NUMBERS} is for a model with a list of classes. Leave it out.")
        return self

    def row(self, result: Explanation, label: Any) -> Row:
        """Raises InputError for a label that cannot be used."""
        features = [self.feature(result, unit) for unit in result.units]
        return self._marked_row(result, label, self.input(result)) | {"features": features}

    def predicted_row(self, prediction: Record, arguments: Mapping[str, Any], label: Any) -> Row:
        """Of an input that is not explained yet."""
        result = self.unexplained(prediction, arguments)
        return self._marked_row(result, label, Scoring.input(self, result))

    def unexplained(self, prediction: Record, arguments: Mapping[str, Any] | None = None) -> Explanation:
        """What `predict` gave, as a result with no units, so that it is read and marked as any other is."""
        return Explanation(
            task=self.task,
            model="",
            method="",
            settings={},
            warnings=(),
            versions={},
            inputs={name: value for name, value in (arguments or {}).items() if isinstance(value, str)},
            context=getattr(prediction, "every_output", {}),
            prediction=prediction.model_dump(exclude_unset=True),
            units=(),
            targets=(),
        )

    def agrees(self, result: Explanation, label: str) -> bool:
        """Whether a prediction is right, by a label as a row stores it."""
        return bool(self.mark(result, [label, *label.split(EITHER)]).get("correct"))

    def chance(self, prediction: Any, original: Any) -> float | None:
        """The probability that one prediction of the model's gives to another, or a regression's value."""
        if not isinstance(original, ClassPrediction):
            return None
        likeliest = original.label or max(original.probabilities, key=original.probabilities.__getitem__, default=None)
        return prediction.probabilities.get(likeliest) if original.value is None else prediction.value

    def arguments(self, result: Explanation, stored: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
        """With which a row's input is run again. `stored` are those that it was given, if they were plain data."""
        return stored

    def is_missing(self, result: Explanation, label: Any) -> bool:
        """Whether there is no label, or one such as "n/a" that says so."""
        return label is None or (isinstance(label, str) and label in _NO_TEXT)

    def mark(self, result: Explanation, label: Any) -> Row:
        if self.main_field not in result.prediction:
            return {}
        truths = truths_in(label)
        is_yes_or_no = isinstance(result.prediction[self.main_field], bool)
        if is_yes_or_no and not any(is_among(answer, truths) for answer in ("True", "False")):
            raise InputError(f"The label {str(label)[:40]!r} must say true or false, as {self.main_field} does.")
        return {"correct": is_among(self.prediction(result), truths)}

    def input(self, result: Explanation) -> str:
        """What stands for the whole input in a table."""
        texts = filter(None, map(result.inputs.get, self.texts))
        return " | ".join(texts) or ", ".join(map(str, result.inputs.values()))

    def prediction(self, result: Explanation) -> str:
        prediction = result.prediction
        return str(prediction[self.main_field] if self.main_field in prediction else result.targets[0].label)

    def confidence(self, result: Explanation) -> float | None:
        probability = result.prediction.get("probability")
        return float(probability) if isinstance(probability, Real) else None

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        """The name under which a unit is pooled with its like in other inputs."""
        where = {"question": IN_QUESTION, "text_pair": IN_SECOND}.get(unit.kind, "")
        return unit.label.lower() + where if "start" in unit.details else unit.label

    def measures(self, saved: Mapping[str, Any]) -> dict[str, float]:
        """One number for each feature of an input, to group rows by. `saved` is its explanation as plain data."""
        return {}

    def nouns_in(self, result: Explanation) -> str:
        """What its units are pooled into."""
        return str(result.settings.get("units", self.nouns)) if self.nouns == "words" else self.nouns

    def editable(self, result: Explanation) -> list[str]:
        """The arguments that can be retyped, and the input predicted again."""
        return [name for name in self.texts if result.inputs.get(name)]

    def texts_in(self, result: Explanation, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """By argument, each text of a row as it is run again. A module's are token ids."""
        return {name: arguments[name] for name in self.texts if arguments.get(name)}

    def with_texts(self, arguments: Mapping[str, Any], texts: Mapping[str, Any]) -> dict[str, Any]:
        return {**arguments, **texts}

    def spelling(self, result: Explanation, unit: Unit) -> str | int:
        """What is put into a text to add this unit to it."""
        return unit.label

    def metrics(self, marked: pd.DataFrame) -> dict[str, float]:
        """Over the rows that are marked right or wrong."""
        return {self.accuracy: marked["correct"].mean()} | ({"F1": marked["f1"].mean()} if "f1" in marked else {})

    def _marked_row(self, result: Explanation, label: Any, text: str) -> Row:
        text = " ".join(text.split())
        return {
            **{name: result.prediction.get(name) for name in self.columns.names},
            "input": text if len(text) <= _LONGEST_INPUT else text[: _LONGEST_INPUT - 1] + "…",
            "prediction": self.prediction(result),
            "confidence": self.confidence(result),
            **({"label": None} if self.is_missing(result, label) else self.mark(result, label)),
        }


class NumberScoring(Scoring):
    more_columns: ClassVar = {"absolute_error": pa.float64()}

    def mark(self, result: Explanation, label: Any) -> Row:
        return {"absolute_error": abs(result.prediction[self.main_field] - number_in(label))}

    def chance(self, prediction: Any, original: Any) -> float | None:
        return float(getattr(prediction, self.main_field))


class ClassScoring(Scoring):
    """For one class, for independent labels and for a regression's value."""

    only_fields = ("index", "probability", "value")
    more_columns = NumberScoring.more_columns
    subject = "the prediction"
    labels = ClassLabels()

    def among(self, labels: Iterable[Any], numbering: str | None) -> Self:
        self.labels = ClassLabels(labels, numbering)
        return self

    def classes(self, result: Explanation) -> list[str]:
        return list(result.context.get("probabilities", ()))

    def prediction(self, result: Explanation) -> str:
        return ClassPrediction.model_validate(result.prediction).text

    def confidence(self, result: Explanation) -> float | None:
        """Independent labels have no one probability."""
        prediction = ClassPrediction.model_validate(result.prediction)
        return prediction.probability if prediction.labels is None else None

    def agrees(self, result: Explanation, label: str) -> bool:
        is_set = result.prediction.get("labels") is not None
        return self.prediction(result) in ([label] if is_set else [label, *label.split(EITHER)])

    def is_missing(self, result: Explanation, label: Any) -> bool:
        return label is None or (_is_no_value(label) and not is_among(label, self.classes(result)))

    def mark(self, result: Explanation, label: Any) -> Row:
        prediction, classes = ClassPrediction.model_validate(result.prediction), self.classes(result)
        if prediction.value is not None:
            return {"absolute_error": abs(prediction.value - number_in(label, self.labels.decimal_marks))}
        if prediction.labels is not None:
            truths = self.labels.classes_named(label, classes)
            return {"label": " | ".join(truths) or NO_LABEL, "correct": truths == sorted(prediction.labels)}
        truths = [self.labels.class_named(name, classes) for name in truths_in(label)]
        return {"label": " | ".join(truths), "correct": prediction.label in truths}


def _is_no_value(label: Any) -> bool:
    return isinstance(label, str) and label.casefold() in _NO_VALUE


class AnswerScoring(Scoring):
    more_columns: ClassVar = {"f1": pa.float64()}
    accuracy, subject = "Exact match", "the answer given"

    def mark(self, result: Explanation, label: Any) -> Row:
        return answer_marks(self.prediction(result), label)

    def input(self, result: Explanation) -> str:
        return str(result.inputs["question"])

    def agrees(self, result: Explanation, label: str) -> bool:
        return bool(self.mark(result, label.split(EITHER) if label else [])["correct"])

    def chance(self, prediction: Answer, original: Answer) -> float | None:
        """An answer that is not even a runner-up counts as 0."""
        same = (one for one in (prediction, *prediction.runners_up) if one.answer == original.answer)
        return next((one.probability for one in same), 0.0)


def answer_marks(answer: str, label: Any) -> Row:
    """As SQuAD marks them."""
    truths = truths_in(label)
    # pandas saves a column of years that has a gap in it as 1851.0.
    truths += [truth.removesuffix(".0") for truth in truths if re.fullmatch(r"\d+\.0", truth)]
    return {"correct": bool(exact_match(answer, truths)), "f1": f1(answer, truths)}


@dataclass(frozen=True)
class Tally:
    """Something that may be true of a part of a chat model's answer. A batch counts such parts in each row."""

    name: str  # of its share
    title: str
    column: str  # that counts them
    among: str  # the column that counts the parts which it was asked of

    @property
    def is_of_support(self) -> bool:
        return self.among == "checked_sentences" or self.name == "not_checked"


TALLIES = (
    Tally(
        "relying_unsupported",
        "Relies on a source that does not say it",
        "relying_unsupported_sentences",
        "checked_sentences",
    ),
    Tally("supported", "Supported", "supported_sentences", "checked_sentences"),
    Tally("unsupported", "Unsupported", "unsupported_sentences", "checked_sentences"),
    Tally("contradicted", "Contradicted", "contradicted_sentences", "checked_sentences"),
    Tally("not_checked", "Not checked", "unchecked_sentences", "sentences"),
    Tally("resting_on_documents", "From the documents", "resting_sentences", "sentences"),
    Tally("arguments_in_no_source", "Argument in no source", "unsourced_arguments", "tool_arguments"),
)
COUNTS = tuple(dict.fromkeys(name for one in TALLIES for name in (one.among, one.column)))


class ChatScoring(Scoring):
    only_fields = ("output",)
    more_columns: ClassVar = {"f1": pa.float64(), **dict.fromkeys(COUNTS, pa.int64()), "top_source": pa.string()}
    accuracy, nouns, subject = "Holds the right answer", "sources", "the answer"
    remark = "An answer is right if the label's words are in it."
    predicts_alone = False  # writing an answer is much of the work, and a server may write another each time
    probabilities: ClassVar = {}
    listed: ClassVar = {"sentences": "Sentences"} | {one.column: one.title for one in TALLIES}

    def row(self, result: Explanation, label: Any) -> Row:
        reliance = [sentence["reliance"] for sentence in result.context["sentences"]]
        targets = sorted(range(len(reliance)), key=lambda target: -reliance[target])
        source = next((result.units[unit].label for target in targets for unit in citations(result, target)), None)
        return super().row(result, label) | sentence_counts(result) | {"top_source": source}

    def editable(self, result: Explanation) -> list[str]:
        return []

    def mark(self, result: Explanation, label: Any) -> Row:
        return chat_marks(self.prediction(result), label)

    def input(self, result: Explanation) -> str:
        return question_of(result.inputs)

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        """An answer that rests on no document leans on none, whatever small values they have."""
        rests = any(sentence["rests_on_documents"] for sentence in result.context["sentences"])
        is_source = rests and not unit.details.get("question")
        return " ".join(unit.label.split()) if is_source else None


def sentence_counts(result: Explanation) -> Row:
    """The `COUNTS` of a chat result. What was asked of no part is None, since 0 would say that it was not found."""
    parts = ChatDisplay.of(result).context.sentences
    sentences = [one for one in parts if one.kind in ("sentence", "contrast")]
    checked = [one for one in sentences if one.supported is not None]
    arguments = [one for one in parts if one.appears_earlier is not None]
    counts = {
        "sentences": len(sentences),
        "checked_sentences": len(checked),
        "unchecked_sentences": len(sentences) - len(checked),
        "resting_sentences": sum(one.rests_on_documents for one in sentences),
        "relying_unsupported_sentences": sum(one.rests_on_documents and not one.supported for one in checked),
        "tool_arguments": len(arguments),
        "unsourced_arguments": sum(not one.appears_earlier for one in arguments),
    }
    for status in ("supported", "unsupported", "contradicted"):
        counts[f"{status}_sentences"] = sum(one.status == status for one in checked)
    return counts | {one.column: None for one in TALLIES if not counts[one.among]}


def tally_counts(rows: pd.DataFrame) -> dict[Tally, tuple[int, int]]:
    """Over some rows, how many parts each tally is true of, and of how many it was asked, if of any.

    Release 0.1 stored only how many sentences rest on the documents.
    """
    stored = (one for one in TALLIES if one.column in rows)
    sums = {one: (int(rows[one.column].sum()), int(rows[one.among][rows[one.column].notna()].sum())) for one in stored}
    is_checked = any(among for one, (_, among) in sums.items() if one.among == "checked_sentences")
    return {one: counts for one, counts in sums.items() if counts[1] and (is_checked or not one.is_of_support)}


def chat_marks(answer: str, label: Any) -> Row:
    """A chat model has no one way to say that there is no answer, so a question that has none is not marked."""
    truths: Sequence[str] = () if label is None else truths_in(label)
    return {"correct": holds_answer(answer, truths), "f1": f1(answer, truths)} if truths else {}


class OutputScoring(Scoring):
    only_fields = ("output",)
    accuracy, nouns, subject = "Exact match", "source words or symbols", "the output given"

    def mark(self, result: Explanation, label: Any) -> Row:
        if result.inputs.get("output") is not None:
            return {}  # a forced output is not the model's own, so it is neither right nor wrong
        # Spaces do not count, since our own models put one between all symbols: 0101 is written "0 1 0 1".
        output, *truths = ("".join(text.split()) for text in (self.prediction(result), *truths_in(label)))
        return {"correct": output in truths}

    def confidence(self, result: Explanation) -> float | None:
        """The probability of the whole output, where all of it was explained."""
        if result.inputs.get("token") is not None:
            return None
        if "against" in result.inputs or not result.targets:
            whole = result.prediction.get("log_probability")
            return None if whole is None else math.exp(whole)
        scores = [target.score for target in result.targets]
        return math.prod(scores) if result.targets[0].score_kind == "probability" else math.exp(sum(scores))

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        return super().feature(result, unit) if unit.kind == "source" else None

    def editable(self, result: Explanation) -> list[str]:
        """An output that was given is not one that the model would write for the edited source."""
        return super().editable(result) if result.inputs.get("output") is None else []


class WordScoring(Scoring):
    """A label is the word that was hidden."""

    only_fields = ("probability",)
    subject, has_classes = "the predicted word", False


class TagScoring(ClassScoring):
    def editable(self, result: Explanation) -> list[str]:
        return []  # the word that is explained would move

    def input(self, result: Explanation) -> str:
        return f"{Word.model_validate(result.prediction).word} | {super().input(result)}"


class ImageScoring(ClassScoring):
    nouns = "patches"

    def mark(self, result: Explanation, label: object) -> Row:
        return super().mark(result, in_full(label, self.classes(result)))


class ModuleScoring(ClassScoring):
    measured = "mean"

    def input(self, result: Explanation) -> str:
        context = ModuleDisplay.of(result).context
        sizes = [f"{name}: {len(grid.times):,} × {len(grid.features):,}" for name, grid in context.grids.items()]
        return " | ".join([*context.texts.values(), *sizes])

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        """Cells are pooled by their feature, and tokens by their exact spelling."""
        context = ModuleDisplay.of(result).context
        if (grid := context.grids.get(unit.kind)) and "feature" in unit.details:
            return grid.features[unit.feature]
        return unit.label + IN_SECOND * (unit.kind in list(context.texts)[1:])

    def measures(self, saved: Mapping[str, Any]) -> dict[str, float]:
        grids = saved["context"]["grids"].items()
        means = (zip(grid["features"], np.mean(saved["inputs"][name], axis=0), strict=True) for name, grid in grids)
        return {feature: float(mean) for some in means for feature, mean in some}

    def mark(self, result: Explanation, label: Any) -> Row:
        listed, numbering = len(self.classes(result)), self.labels.numbering
        if not listed or listed == result.context.get("classes", listed):
            return super().mark(result, label)
        truths = truths_in(label)  # the result lists only the likeliest classes
        prediction = ClassPrediction.model_validate(result.prediction)
        number = str(prediction.index + (numbering == FROM_1))
        is_right = prediction.label in truths or (numbering != IN_NAMES and is_among(number, truths))
        return {"label": " | ".join(truths), "correct": is_right}

    def nouns_in(self, result: Explanation) -> str:
        over = result.settings["over"] if result.context["grids"] else "tokens"
        return "features" if over == "cells" else str(over)

    def editable(self, result: Explanation) -> list[str]:
        """A module may take no other length, or be read at a position that an edit would move."""
        is_fixed = result.settings["baseline"] != "delete" or result.context["position"] is not None
        return [] if is_fixed else list(result.context["texts"])

    def texts_in(self, result: Explanation, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {name: result.inputs[name] for name in result.context["texts"]}

    def with_texts(self, arguments: Mapping[str, Any], texts: Mapping[str, Any]) -> dict[str, Any]:
        return {**arguments, "inputs": {**arguments["inputs"], **texts}}

    def spelling(self, result: Explanation, unit: Unit) -> str | int:
        return int(result.inputs[unit.kind][unit.position])

    def arguments(self, result: Explanation, stored: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
        """A result holds each sequence as the network read it, though it came as a tensor or a file."""
        context, settings = ModuleDisplay.of(result).context, result.settings
        given = {name: result.inputs[name] for name in (*context.texts, *context.grids)}
        # Masks and lengths are made afresh, so that they fit a sequence that has been edited.
        given = {
            name: one for name, one in (stored or {}).items() if name in result.inputs and np.isscalar(one)
        } | given
        chosen = {name: settings[name] for name in ("baseline", "over")} | {"position": context.position}
        padding = {"padding_value": settings["padding_value"]} if settings.get("padding_value", "{")[0] != "{" else {}
        return {"inputs": given, "time_axis": dict.fromkeys(context.grids, "rows") or None, **chosen, **padding}


class GraphScoring(ClassScoring):
    def classes(self, result: Explanation) -> list[str]:
        return list(result.context.get("classes") or super().classes(result))


class NodeScoring(GraphScoring):
    def row(self, result: Explanation, label: Any) -> Row:
        """An input with no label of its own takes its node's, where the graph has one of the model's classes."""
        row, known = super().row(result, label), result.context["nodes"]["label"][0]
        prediction = ClassPrediction.model_validate(result.prediction)
        is_single_class = prediction.value is None and prediction.labels is None
        if self.is_missing(result, label) and is_single_class and known in self.classes(result):
            row |= {"label": known, "correct": known == prediction.label}
        return row

    def input(self, result: Explanation) -> str:
        title = result.context["nodes"]["title"][0]
        return f"node {result.inputs['node']}" + (f": {title}" if title else "")

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        """Few edges reach two of the nodes explained, so an edge counts for the node that it comes from."""
        if unit.kind == "feature":
            return unit.label
        node = unit.details["source" if unit.kind == "edge" else "node"]
        return "the node itself" if node == result.inputs["node"] else f"node {node}"


class LinkScoring(GraphScoring):
    def input(self, result: Explanation) -> str:
        return "link {} – {}".format(*result.inputs["link"])

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        """Few nodes are near two of the links explained, so a unit counts for its place around the link."""
        if unit.kind == "feature":
            return unit.label
        nodes, edges = result.context["nodes"], result.context["edges"]
        node = nodes["id"].index(unit.details["source" if unit.kind == "edge" else "node"])
        if (hops := nodes["hops"][node]) != 1:
            return f"a node {hops} hops away" if hops else "an end of the link"
        ends = {target for source, target in zip(edges["source"], edges["target"], strict=True) if source == node}
        return "a common neighbour" if ends >= {0, 1} else "a neighbour of one end"


class WholeGraphScoring(GraphScoring):
    def input(self, result: Explanation) -> str:
        size = f"{len(result.context['nodes']['id']):,} nodes"
        return str(result.context.get("smiles") or result.inputs.get("smiles") or f"{result.inputs['graph']}, {size}")

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        """An atom counts for its element and a bond for its two. Other graphs' nodes count for their degree."""
        if unit.kind == "feature":
            return unit.label
        nodes, is_edge = result.context["nodes"], unit.kind == "edge"
        places = [nodes["id"].index(unit.details[end]) for end in (("source", "target") if is_edge else ("node",))]
        if "smiles" in result.context:
            return "–".join(sorted(nodes["title"][place] for place in places)) + (" bond" if is_edge else " atom")
        degrees = sorted(result.context["edges"]["target"].count(place) for place in places)
        return "an edge between degrees {} and {}".format(*degrees) if is_edge else f"a node of degree {degrees[0]}"


class RiskScoring(Scoring):
    threshold = 0.5
    more_columns: ClassVar = {"outcome": pa.bool_()}
    nouns, subject, has_classes = "variables", "the risk", True
    remark = f"A risk of {threshold:.0%} or more counts as predicting 1."
    probabilities: ClassVar = {"risk": "Risk"}
    lists_input, measured = False, "last"
    of_one_input = ("age", "patient")

    def is_missing(self, result: Explanation, label: Any) -> bool:
        return label is None or _is_no_value(label)

    def mark(self, result: Explanation, label: Any) -> Row:
        if (outcome := {"1": True, "yes": True, "0": False, "no": False}.get(normalised(str(label)))) is None:
            raise InputError(f"The label {str(label)[:40]!r} is not an outcome. Use 1 or 0.")
        truth = str(int(outcome))
        return {"label": truth, "outcome": outcome, "correct": truth == self.prediction(result)}

    def input(self, result: Explanation) -> str:
        return f"{len(result.units):,} observations in the window"

    def prediction(self, result: Explanation) -> str:
        return str(int(Risk.model_validate(result.prediction).risk >= self.threshold))

    def confidence(self, result: Explanation) -> float | None:
        risk = Risk.model_validate(result.prediction).risk
        return max(risk, 1 - risk)

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        return unit.details["code"]

    def measures(self, saved: Mapping[str, Any]) -> dict[str, float]:
        return dict(zip(saved["context"]["curve"]["code"], saved["context"]["curve"]["value"], strict=True))

    def agrees(self, result: Explanation, label: str) -> bool:
        return self.prediction(result) == label

    def chance(self, prediction: Risk, original: Risk) -> float | None:
        return prediction.risk if original.risk >= self.threshold else 1 - prediction.risk

    def arguments(self, result: Explanation, stored: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
        """A result holds every observation that the model read, in the model's own codes and units."""
        curve, variables = result.context["curve"], result.context["variables"]
        codes, kind = np.unique(curve["code"], return_inverse=True)
        kinds = [Kind(((code, variables[code]["unit"]),), code) for code in codes.tolist()]
        seconds, values, name = np.array(curve["hours"]) * HOUR, np.array(curve["value"]), result.inputs["events"]
        record = PatientRecord(
            name, seconds, np.full(len(kind), np.nan), kind, values, kinds, reading=Reading(file=name)
        )
        chosen = {
            name: {**result.inputs, **result.settings}[name] for name in ("at", "window_hours", "baseline", "score")
        }
        return {"events": record, **chosen}

    def metrics(self, marked: pd.DataFrame) -> dict[str, float]:
        if marked["outcome"].nunique() < 2:
            return super().metrics(marked)
        # As scikit-learn has them, which takes longer to import than a batch does to read.
        by_risk = marked["outcome"].astype(bool).groupby(marked["risk"]).agg(["sum", "size"]).iloc[::-1]
        hits, flagged = np.cumsum(by_risk.to_numpy(), axis=0).T  # at each threshold, from the highest
        recall, alarms = (np.append(0, counts / counts[-1]) for counts in (hits, flagged - hits))
        auroc = np.diff(alarms) @ (recall[1:] + recall[:-1]) / 2
        return super().metrics(marked) | {"AUROC": auroc, "AUPRC": np.diff(recall) @ (hits / flagged)}


SCORINGS: dict[str, type[Scoring]] = {
    "qa": AnswerScoring,
    "chat": ChatScoring,
    "seq2seq": OutputScoring,
    "masked": WordScoring,
    "tag": TagScoring,
    "image": ImageScoring,
    "module": ModuleScoring,
    "graph": NodeScoring,
    "link": LinkScoring,
    "whole_graph": WholeGraphScoring,
    "risk": RiskScoring,
}
