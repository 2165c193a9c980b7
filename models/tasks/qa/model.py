"""Extractive question answering on any encoder: the answer is a span of the passage.

A network gives each token a start logit and an end logit, and the answer is the span whose two add up to the most.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from heedmap.attribution.errors import InputError, Question
from heedmap.attribution.probe import Trace
from heedmap.attribution.problem import Case, PathPlan, Problem, in_chunks
from heedmap.models.backbones.base import Encoder
from heedmap.models.backbones.qanet import QANetEncoder
from heedmap.models.core.checkpoint import Checkpoint
from heedmap.models.core.encoded import build_problem
from heedmap.models.core.model import require_only
from heedmap.models.data.documents import MAX_CHARACTERS
from heedmap.models.networks.qanet import QANet
from heedmap.models.networks.sizes import QANetConfig
from heedmap.models.tasks.qa.answers import Candidates, SpanReadout
from heedmap.models.tasks.qa.schema import Answer, QAInputs
from heedmap.models.tasks.qa.windows import EncodedWindow, Window, windows_of
from heedmap.models.text.model import TextModel, is_file_name
from heedmap.models.text.spans import require_text
from heedmap.models.text.tokens import level_of, name_of_level

_LONGEST_QUESTION = 2_000  # characters
_WINDOWS_AT_ONCE = 16

_NEVER_ABSTAINS = (
    "This is the model's best answer, though it scores “no answer” higher. It answers even questions that have none, "
    "so that was not counted. To count it, pass abstain=True."
)
# Nothing in a checkpoint says whether it was trained to abstain, so the model is asked these.
_UNANSWERABLE = (
    ("When did the museum open?", "The bridge over the river opened in 1932. It was designed by a local engineer."),
    ("Who founded the bakery?", "Anna Berg founded the school. She taught there for thirty years."),
    ("How many goals did the visitors score?", "The orchestra has 85 players and gives 40 concerts a year."),
    ("Where is the treaty kept?", "Tea is grown in India and Kenya, mostly on high ground."),
)
_SAMPLE = {"question": "When?", "passage": "The old bridge"}  # for a Hugging Face model's self-test
_PATH = PathPlan(cuts=(0.0, 0.5, 1.0))  # one piece is seldom enough, and would be wasted


class QAModel(TextModel[QAInputs, Answer]):
    """Finds an answer in a passage of any length, and explains it in the window that holds it."""

    task = "qa"
    backbone: Encoder

    def __init__(self, name: str, backbone: Encoder) -> None:
        super().__init__(name, backbone)
        self.abstains = False  # whether "no answer" is among its answers, unless a call says otherwise
        self._is_in_doubt = False  # the trials disagree about that
        if backbone.null_token is not None:
            with self.running(), suppress(InputError):  # a model with a tiny window cannot read these
                trials = self._read([self._windows(*pair) for pair in _UNANSWERABLE])
                count = sum(trial.leans_to_none for trial in trials)
                self.abstains, self._is_in_doubt = count > len(trials) / 2, 0 < count < len(trials)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, name: str) -> "QAModel":
        vocabulary = checkpoint.config["vocabulary"]
        network = QANet(QANetConfig(**checkpoint.config["network"]), len(vocabulary))
        network.load_state_dict(checkpoint.weights)
        return cls(name, QANetEncoder(network, vocabulary))

    @classmethod
    def from_hub(cls, network: Any, tokenizer: Any, name: str) -> "QAModel":
        # Imported here, so that loading QANet does not import transformers.
        from heedmap.models.backbones.hugging_face.encoder import HubEncoder

        return cls(name, HubEncoder(network, tokenizer, name, _SAMPLE, _PATH))

    def predict_many(self, pairs: Sequence[tuple[str, str]]) -> list[Answer]:
        """The answers to many questions, from shared passes.

            answers = model.predict_many([("When did it open?", passage), ("Who built it?", passage)])

        Args:
            pairs: Each question, with its passage.
        """
        with self.running():
            found = self._read([self._windows(question, passage) for question, passage in pairs])
        return [candidates.best(self.abstains) for candidates in found]

    def _predict(self, inputs: QAInputs) -> Answer:
        windows = self._windows(inputs.question, inputs.passage)
        candidates = self._read([windows])[0]
        best = candidates.best(self._may_abstain(inputs.abstain, candidates))
        return best.warned(self._warnings(candidates, inputs.abstain))

    def _problem(self, inputs: QAInputs) -> Problem:
        baseline = self._baseline(inputs.baseline)
        windows = self._windows(inputs.question, inputs.passage)
        level = level_of(inputs.units, {"question": inputs.question, "passage": inputs.passage}, "passage")

        @cache
        def first_pass(window: int) -> Trace[EncodedWindow]:
            within = level if len(windows) == 1 else windows[window].within(level)
            return EncodedWindow(self.backbone, windows[window].text, within, baseline).trace()

        candidates = self._read([windows])[0] if len(windows) > 1 else Candidates(windows, first_pass(0).output)
        may_abstain = self._may_abstain(inputs.abstain, candidates)
        best, *others = candidates.ranked(may_abstain)
        chosen = best if inputs.answer is None else candidates.find(inputs.answer)
        first = first_pass(chosen.window)
        start, end = windows[chosen.window].extent() if len(windows) > 1 else (0, len(inputs.passage))
        warnings = self._warnings(candidates, inputs.abstain)
        if not isinstance(level, str) and first.encoded.level != level:
            warnings.append(
                f"Only characters {start:,} to {end:,} of the passage, which hold the answer, are attributed. Your "
                "spans were cut to that part, and those outside it have no value."
            )
        case = Case(
            inputs={"question": inputs.question, "passage": inputs.passage},
            prediction=candidates.answer(best).to_dict(),
            context={
                "explained": candidates.answer(chosen).to_dict(),
                "runners_up": [candidates.answer(other).to_dict() for other in others],
                "window": {"start": start, "end": end, "number": chosen.window + 1, "count": len(windows)},
            },
            settings={"baseline": baseline, "units": name_of_level(level), "score": inputs.score},
            warnings=warnings,
        )
        problem = build_problem(first, SpanReadout(candidates, chosen, first.encoded, inputs.score, may_abstain), case)
        painted = replace(problem.layout, nouns=f"{name_of_level(level)} in the painted part")
        return replace(problem, units=painted) if len(windows) > 1 else problem

    def _counterpart(self, encoded: EncodedWindow, inputs: Mapping[str, Any], changes: Mapping[str, Any]) -> Trace[Any]:
        """The same window of the other passage."""
        require_only(["question", "passage"], inputs, changes)
        own, other = (self._windows(given["question"], given["passage"]) for given in (inputs, {**inputs, **changes}))
        number = next(at for at, window in enumerate(own) if window.text.tokens == encoded.text.tokens)
        text = other[min(number, len(other) - 1)].text
        return EncodedWindow(self.backbone, text, "tokens", encoded.baseline).trace()

    def _windows(self, question: str, passage: str) -> list[Window]:
        require_text("question", question, _LONGEST_QUESTION)
        require_text("passage", passage, MAX_CHARACTERS)
        if is_file_name(passage):
            raise InputError(
                f"“{passage.strip()[:80]}” is a file's name, and not its text. Give the text, upload the file, or use "
                "--passage-file."
            )
        text = self.backbone.tokenise({"question": question, "passage": passage}, literal=True)
        if unread := [kind for kind in text.texts if kind not in text.kinds]:
            raise InputError(f"The {unread[0]} has no characters that this model can read. Type or upload some words.")
        asked, longest = text.kinds.count("question"), self.backbone.longest_question
        if asked > longest:
            raise InputError(f"The question has {asked} tokens, and this model reads up to {longest}. Shorten it.")
        return windows_of(self.backbone, text)

    def _warnings(self, candidates: Candidates, abstain: bool | None) -> list[str]:
        """On the whole passage, since a word that cannot be read in another window might have been the answer."""
        is_overruled = abstain is None and not self.abstains and candidates.leans_to_none
        warnings = self.backbone.warnings_on(*(window.text for window in candidates.windows))
        return [_NEVER_ABSTAINS, *warnings] if is_overruled else warnings

    def _may_abstain(self, abstain: bool | None, candidates: Candidates) -> bool:
        """Whether "no answer" may win here. `abstain` is what the user said, if anything."""
        if abstain and candidates.null is None:
            raise InputError(f"{self.name} has no way to say that there is no answer. Leave abstain out.")
        if abstain is None and self._is_in_doubt and candidates.leans_to_none:
            doubt = (
                "The model scores “no answer” above every answer here. That means something only if it was trained on "
                "questions that have none, as in SQuAD 2.0, and trial questions do not show whether it was."
            )
            choices = {"The model must answer": False, "The model may give no answer": True}
            raise Question(doubt, "abstain", choices, "--abstain")
        return self.abstains if abstain is None else abstain

    @torch.no_grad()
    def _read(self, passages: Sequence[Sequence[Window]]) -> list[Candidates]:
        """Each passage's answers. The windows of several passages are padded, so as to share passes."""
        texts = [window.text for windows in passages for window in windows]
        stage = "Reading the passage" if len(texts) > len(passages) else None
        if len(passages) == 1:  # its windows have two lengths at most, so padding would save nothing
            return [Candidates(passages[0], [rows[0] for rows in self.backbone.run_each(texts, stage=stage)])]
        longest = max(map(len, texts))

        def run(rows: Tensor) -> Tensor:
            some = [texts[row] for row in rows.tolist()]
            vectors = pad_sequence([self.backbone.embed(text)[0] for text in some], batch_first=True)
            logits = self.backbone.run(some, vectors)
            return functional.pad(logits, (0, 0, 0, longest - logits.shape[1]))

        size = min(self.backbone.chunk(longest), _WINDOWS_AT_ONCE)
        logits = iter(in_chunks(run, torch.arange(len(texts)), size, stage).cpu())
        return [Candidates(windows, list(islice(logits, len(windows)))) for windows in passages]
