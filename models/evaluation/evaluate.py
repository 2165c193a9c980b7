"""`heedmap evaluate`: a model's scores on labelled data, with nothing stored.

Questions are read and marked as a batch's are. The other tasks' data has a part that was held out in training, so it
is read and divided as training does. Those tasks' modules are imported only when needed, since PyG is slow to import.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from heedmap.attribution import progress
from heedmap.attribution.errors import GpuMemoryError, InputError, ServerError
from heedmap.models.batch.columns import Item, Signature
from heedmap.models.batch.inputs import read_inputs, signature_for
from heedmap.models.batch.scoring import COUNTS, TALLIES, answer_marks, chat_marks, sentence_counts, tally_counts
from heedmap.models.core.model import Model
from heedmap.models.data.files.reading import NO_OPTIONS, Reading, ReadOptions, in_one_line
from heedmap.models.data.files.source import require_data
from heedmap.models.data.pairs import BIT_PATTERNS, Pair, fingerprint, split_by_source
from heedmap.models.data.patients.reading import iter_patients
from heedmap.models.data.patients.record import Record
from heedmap.models.data.patients.variables import Codes, ValueUnits
from heedmap.models.data.sequences import read_pairs
from heedmap.models.evaluation.metrics import score_outputs
from heedmap.models.text.spans import word_spans

if TYPE_CHECKING:
    from heedmap.models.data.graphs.graph_set import GraphSet
    from heedmap.models.tasks.generate.model import Seq2SeqModel
    from heedmap.models.tasks.graph.model import GraphModel
    from heedmap.models.tasks.qa.model import QAModel
    from heedmap.models.tasks.risk.model import RiskModel

_QUESTIONS_AT_ONCE = 64

Scores = dict[str, Any]


@dataclass(frozen=True)
class LabelledData:
    source: Any = None  # by default, the model's own test set
    limit: int | None = None
    options: ReadOptions = NO_OPTIONS
    tell: Callable[[Reading], None] = lambda reading: None  # hears how each table was read

    def questions(self, model: Model[Any, Any], **shared: Any) -> list[Item]:
        """From any file that a batch reads, or from a folder's *dev* files."""
        place = require_data(self.source, "qa")
        files = sorted(place.glob("*dev*.json*")) if place.is_dir() else [place]
        if not files:
            raise InputError(f"{place} has no JSON file with 'dev' in its name. Name the file itself with --data.")
        questions: list[Item] = []
        for file in files:
            inputs = read_inputs(Signature.of(model), file, self.options, shared=shared)
            if inputs.reading:
                self.tell(inputs.reading)
            questions += inputs.items
        return questions

    def pairs(self, name: str, outputs: Path | None = None) -> Sequence[Pair]:
        """Those that were named, or else the ones behind the bundled model or preset of that name."""
        if self.source is None and name == "bit-patterns":
            return BIT_PATTERNS
        if self.source is None and name != "pronouncer":
            raise InputError("No pairs were named. Pass --data with a two-column file of sources and outputs.")
        file = read_pairs(require_data(self.source, "seq2seq", "cmudict", "cmudict.dict.xz"), outputs, self.options)
        self.tell(file.reading)
        return file.pairs

    def patients(self, labels: Path | None, date_order: str | None, partial_bundle: bool | None) -> Iterator[Record]:
        """Tells how the first file was read, and any later one that is laid out otherwise."""
        place, layouts = require_data(self.source, "icu", "physionet2012"), set()
        for record in iter_patients(place, labels, date_order, self.options, bool(partial_bundle)):
            if record.reading and (layout := repr((record.reading.roles, record.reading.unused))) not in layouts:
                layouts.add(layout)
                self.tell(record.reading)
            yield record


def task_to_score(model: Model[Any, Any], data: LabelledData) -> Model[Any, Any]:
    """Of a model's several tasks, the one that the data is for. Only the last has a test set of its own."""
    signatures = Signature.all_of(model)
    task = (signatures[-1] if data.source is None else signature_for(signatures, data.source, data.options, {})).task
    if task not in EVALUATIONS:
        raise InputError(f"To score a {task} model, run heedmap batch on labelled inputs.")
    return model.tasks[task]


def answer_scores(model: "QAModel", data: LabelledData) -> Scores:
    """Exact match and F1, as percentages."""
    questions = data.questions(model)
    for item in questions:
        if item.error or not {"question", "passage"} <= item.arguments.keys():
            raise InputError(item.error or f"Input {item.id[:40]!r} needs a question and a passage.")
        if "abstain" in item.arguments:
            raise InputError("evaluate takes no abstain column. To score such questions, run heedmap batch on them.")
    labelled = [item for item in questions if item.label is not None]
    if not labelled:
        raise InputError("None of these questions has a labelled answer to score against. Use a dev or training file.")
    chosen = sorted(_drawn(labelled, data.limit), key=lambda item: len(item.arguments["passage"]))
    rows = []
    for first in range(0, len(chosen), _QUESTIONS_AT_ONCE):
        progress.report("Answering questions", first, len(chosen))
        some = chosen[first : first + _QUESTIONS_AT_ONCE]
        answers = model.predict_many([(item.arguments["question"], item.arguments["passage"]) for item in some])
        rows += [answer_marks(found.answer, item.label) for found, item in zip(answers, some, strict=True)]
    marks = pd.DataFrame(rows)
    return {
        "questions": len(marks),
        "unlabelled": len(questions) - len(labelled),
        "exact_match": _percent(marks["correct"].mean()),
        "f1": _percent(marks["f1"].mean()),
        "f1_standard_error": _percent(marks["f1"].std(ddof=0) / len(marks) ** 0.5),
    }


def chat_scores(
    model: Model[Any, Any],
    data: LabelledData,
    turn: int | str | None = None,
    tools: Any = None,
    template: Any = None,
    support: str | None = None,
    max_tokens: int | None = None,
) -> Scores:
    """How often the answers are right, rest on the documents and are borne out by them, as percentages.

    Each answer is explained, since a sentence is checked against the sources that it cites.
    """
    given = {"turn": turn, "tools": tools, "template": template, "support": support, "max_tokens": max_tokens}
    shared = {name: value for name, value in given.items() if value is not None}
    chosen, rows, failures = _drawn(data.questions(model, **shared), data.limit), [], []
    for done, item in enumerate(chosen):
        progress.report("Answering questions", done, len(chosen))
        try:
            if item.error:
                raise InputError(item.error)
            result = model.explain(**{**shared, **item.arguments, "check": False})
            rows.append(sentence_counts(result) | chat_marks(result.prediction["output"], item.label))
        except (GpuMemoryError, ServerError):
            raise
        except InputError as error:
            failures.append(f"{item.id}: {error}")
    if not rows:
        raise InputError(f"No input could be scored. {' '.join(failures[:1])}")
    marks = pd.DataFrame(rows, columns=[*COUNTS, "correct", "f1"]).astype(float)
    scores: Scores = {"questions": len(marks), "labelled": int(marks["correct"].count())}
    found = tally_counts(marks)
    for among in dict.fromkeys(["sentences", *(one.among for one in found)]):
        scores[among] = int(marks[among].sum())
        scores |= {one.name: _percent(part / whole) for one, (part, whole) in found.items() if one.among == among}
    if "checked_sentences" not in scores:
        scores |= {one.name: "not checked" for one in TALLIES if one.is_of_support}
    if scores["labelled"]:
        scores |= {"holds_answer": _percent(marks["correct"].mean()), "f1": _percent(marks["f1"].mean())}
    return scores | ({"failed": len(failures), "first_failure": failures[0]} if failures else {})


def _drawn(questions: Sequence[Item], limit: int | None) -> Sequence[Item]:
    """A fixed random sample, since a file's first questions are all on one subject."""
    return random.Random(0).sample(questions, limit) if limit and limit < len(questions) else questions


def _percent(share: float) -> float:
    return round(100 * float(share), 2)


def output_scores(model: "Seq2SeqModel", data: LabelledData) -> Scores:
    """On the test part of the pairs that a model of ours was trained from, and on the whole of any others.

    The limit counts sources. Errors are counted in symbols for our own models, and in words for others.
    """
    from heedmap.models.backbones.transformer import SymbolGenerator

    pairs = data.pairs(model.name)
    part = "all pairs"
    own = model.backbone.model if isinstance(model.backbone, SymbolGenerator) else None
    if own and fingerprint((split := split_by_source(pairs)).training) == own.about.get("trained_on"):
        part, pairs = ("held-out test pairs", split.test) if split.test else ("training pairs", pairs)
    if data.limit:
        sources = list(dict.fromkeys(pair.source for pair in pairs))
        chosen = set(sources[:: max(len(sources) // data.limit, 1)][: data.limit])  # spread through the file
        pairs = [pair for pair in pairs if pair.source in chosen]

    def words(text: str) -> list[str]:
        return [text[start:end] for start, end in word_spans(text)]

    def write(sources: list[str]) -> list[list[str]]:
        outputs: list[list[str]] = []
        for source in sources:
            progress.report("Scoring", len(outputs), len(sources))
            outputs.append(words(model.predict(source=source).output))
        return outputs

    with model.running():
        scores = own.scores(pairs) if own else score_outputs(pairs, write, words)
    return {"scored_on": part, **scores}


def node_scores(model: "GraphModel", data: LabelledData, directed: bool | None = None) -> Scores:
    """Accuracy on a graph's test nodes, or on all its labelled nodes if it marks none as such."""
    from heedmap.models.tasks.graph.model import NodePredictions

    aligned = model.align(data.source, directed=directed, **data.options.arguments())
    survey = NodePredictions(model, aligned.graph)
    tested = survey.graph.splits.get("test")
    nodes = (survey.labelled if tested is None else np.intersect1d(tested, survey.labelled))[: data.limit]
    if not len(nodes):
        raise InputError(f"{survey.graph.name} has no labelled nodes to evaluate on. Add a label column.")
    known, right = survey.known[nodes], survey.predicted[nodes] == survey.known[nodes]
    return {
        "graph": survey.graph.name,
        "on": "all labelled nodes, including any that were trained on" if tested is None else "test nodes",
        "nodes": len(nodes),
        "accuracy": float(right.mean()),
        "recall": {name: float(right[known == name].mean()) for name in sorted(set(known))},
        "warnings": [*aligned.warnings, *in_one_line(aligned.remarks)],
    }


def link_scores(model: "GraphModel", data: LabelledData, directed: bool | None = None) -> Scores:
    """AUC on a tenth of the links, hidden from the model. In the graph that it was trained on, its test links."""
    from heedmap.models.networks.gat import LinkPredictor
    from heedmap.models.training.graph import scaled_features
    from heedmap.models.training.link import LinkSplit

    assert isinstance(model.network, LinkPredictor)
    aligned = model.align(data.source, directed=directed, **data.options.arguments())
    split = LinkSplit(aligned.graph, model.config["training"]["seed"])
    x = scaled_features(aligned.features(np.arange(aligned.graph.node_count)), model.network)
    with model.running(), torch.no_grad():
        auc = split.scores(model.network, x, "test", data.limit)["auc"]
    is_own = model.config["links_sha256"] == split.sha256
    return {
        "graph": aligned.graph.name,
        "on": "its test links" if is_own else "a random tenth of the links, including any that were trained on",
        "links": split.links["test"][:, : data.limit].shape[1],
        "auc": auc,
        "warnings": [*aligned.warnings, *in_one_line(aligned.remarks)],
    }


def graph_scores(model: "GraphModel", data: LabelledData) -> Scores:
    """RMSE or accuracy, on the test part of the set that it was trained on or of a set that marks one, or on all."""
    from heedmap.models.data.graphs.sources import read_graph_set
    from heedmap.models.training.whole_graph import scores_of

    config, returns = model.config, model.outputs.returns
    if data.source is None and config["data"] != "solubility.csv":
        raise InputError(f"Pass --data: {config['data']}, which the model was trained on, or a set like it.")
    place = require_data(data.source, "molecules", "solubility.csv")
    graphs = read_graph_set(place, data.options, "values" if returns == "values" else "classes", config["columns"])
    truths = _graph_truths(model, graphs)
    if config.get("data_sha256") == graphs.sha256:
        split, seed = config["training"]["split"], config["training"]["seed"]
        on, rows = f"the test part of its {split} split", graphs.split(split, seed)["test"]
    elif graphs.marks and "test" in graphs.marks:
        on, rows = "the graphs marked as test", np.flatnonzero(np.array(graphs.marks) == "test")
    else:
        on, rows = "all labelled graphs, including any that were trained on", np.arange(len(graphs.graphs))
    rows = rows[~np.isnan(truths[rows]).all(axis=1)][: data.limit]
    if not len(rows):
        raise InputError(f"{graphs.name} has no labelled graphs to evaluate on. Name the label column.")
    outputs: list[list[float]] = []
    for row in rows:
        progress.report("Predicting", len(outputs), len(rows))
        found = model.predict(smiles=graphs.smiles[row]) if graphs.smiles else model.predict(graph=graphs.graphs[row])
        outputs.append([*(found.values if found.value is not None else found.probabilities).values()])
    scores = scores_of(np.array(outputs), truths[rows], returns, threshold=0.5)
    return {"data": graphs.name, "on": on, "graphs": len(rows), **scores, "notes": list(graphs.notes)}


def _graph_truths(model: "GraphModel", graphs: "GraphSet") -> NDArray[np.float64]:
    """In the model's own order of classes or outputs."""
    targets, names, outputs = graphs.targets, model.class_names, model.outputs
    if not targets.names:
        raise InputError(f"{graphs.name} has no labels to evaluate on. Name the label column.")
    if outputs.returns == targets.returns == "logits":
        indices = np.array([*map(outputs.index_of, targets.names), np.nan])
        return indices[np.nan_to_num(targets.rows, nan=-1).astype(np.int64)]
    if outputs.returns != targets.returns or len(names) != len(targets.names):
        raise InputError(
            f"{model.name} predicts {', '.join(names[:5])}, and the labels of {graphs.name} are of another kind."
        )
    return targets.rows if len(names) == 1 else targets.rows[:, np.argsort([*map(outputs.index_of, targets.names)])]


def risk_scores(
    model: "RiskModel",
    data: LabelledData,
    labels: Path | None = None,
    date_order: str | None = None,
    codes: Codes | None = None,
    value_units: ValueUnits | None = None,
    partial_bundle: bool = False,
) -> Scores:
    """On a cohort's test patients, beside simpler models."""
    from heedmap.models.evaluation.risk import evaluate
    from heedmap.models.training.cohort import cohort_of

    records = data.patients(labels, date_order, partial_bundle)
    cohort = cohort_of(records, model.variables, model.horizon_hours, codes, value_units)
    return evaluate(model, cohort, require_data(data.source, "icu", "physionet2012"), data.limit)


# Each takes the model, the data, and any flags of its own.
EVALUATIONS: dict[str, Callable[..., Scores]] = {
    "qa": answer_scores,
    "chat": chat_scores,
    "seq2seq": output_scores,
    "graph": node_scores,
    "link": link_scores,
    "whole_graph": graph_scores,
    "risk": risk_scores,
}
