"""Why did the model write this token?

An output is explained by teacher forcing: it is written once, or given, and then held fixed while each of its tokens is
scored after the source and the tokens before it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from heedmap.attribution.errors import InputError, Question, require_whole
from heedmap.attribution.probe import Trace
from heedmap.attribution.problem import Case, Problem
from heedmap.models.backbones.base import ALTERNATIVES, Generator
from heedmap.models.backbones.transformer import SymbolGenerator
from heedmap.models.core.checkpoint import Checkpoint
from heedmap.models.core.encoded import build_problem
from heedmap.models.core.model import require_only
from heedmap.models.data.files.reading import in_one_line
from heedmap.models.data.pairs import MOST_CHARACTERS
from heedmap.models.networks.transformer import SymbolModel
from heedmap.models.tasks.generate.against import EncodedOutputs, PreferenceReadout
from heedmap.models.tasks.generate.encoded import EncodedGeneration
from heedmap.models.tasks.generate.readout import TokenReadout
from heedmap.models.tasks.generate.schema import Generation, Seq2SeqInputs
from heedmap.models.text.model import TextModel
from heedmap.models.text.spans import quoted, require_text
from heedmap.models.text.tokens import Tokenised, level_of, name_of_level

_CLOSE_LOGITS = 1e-3  # writing reuses earlier states and teacher forcing does not, so their rounding differs
_LONGEST_CONTRAST = 200  # characters


class Seq2SeqModel(TextModel[Seq2SeqInputs, Generation]):
    """A model that writes an output from a source: an encoder-decoder, or a language model after a prompt."""

    task = "seq2seq"
    backbone: Generator

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, name: str) -> "Seq2SeqModel":
        return cls(name, SymbolGenerator(SymbolModel.from_checkpoint(checkpoint)))

    @classmethod
    def from_hub(cls, network: Any, tokenizer: Any, name: str) -> "Seq2SeqModel":
        # Imported here, since transformers takes seconds and the bundled models do not need it.
        from heedmap.models.backbones.hugging_face.generator import HubGenerator
        from heedmap.models.backbones.hugging_face.loading import is_chat_model
        from heedmap.models.tasks.chat.model import Seq2SeqAndChat

        kind = Seq2SeqAndChat if is_chat_model(network.config, tokenizer) else cls
        return kind(name, HubGenerator(network, tokenizer, name))

    def _predict(self, inputs: Seq2SeqInputs) -> Generation:
        source, limit = self._source(inputs.source, inputs.max_tokens)
        prediction = generation_of(self.backbone, self.backbone.write(source, limit), limit)
        return prediction.warned(self._warnings(source, limit if prediction.cut_short else None))

    def _problem(self, inputs: Seq2SeqInputs) -> Problem:
        generator, baseline = self.backbone, self._baseline(inputs.baseline)
        _require_one_question(inputs)
        source, limit = self._source(inputs.source, inputs.max_tokens)
        level = level_of(inputs.units, source.texts)
        # The user's own spans are the only units, and two whole outputs have no earlier output in common.
        if inputs.against is not None or not isinstance(level, str):
            inputs = inputs.model_copy(update={"prefix": "fixed"})
        output, own = self._outputs(inputs, source, limit)
        step = None if inputs.token is None else _step(list(map(generator.label, output.ids)), inputs.token)
        encoded = EncodedGeneration(generator, inputs, level, baseline, source, output, limit, step)
        if inputs.against is not None:
            return self._problem_against(
                encoded, own, self._given("other output", inputs.against, source, inputs.space)
            )
        first = encoded.trace()
        logits = first.output.detach()
        if own is None and encoded.would_write(logits):
            own = output
        contrast = None if inputs.contrast is None else _contrast(encoded, logits[0, 0], inputs.contrast)
        case = self._case(encoded, logits[0], own, contrast)
        return build_problem(first, TokenReadout(encoded, logits, own, contrast), case)

    def _problem_against(self, encoded: EncodedGeneration, own: Tokenised | None, other: Tokenised) -> Problem:
        """Why this whole output, and not the other."""
        with torch.no_grad():
            logits = encoded.run(encoded.inputs)
        if own is None and encoded.would_write(logits):
            own = encoded.output
        first = EncodedOutputs.of(encoded, other).trace()
        explained, alternative = (
            {"output": side.output.text, "tokens": len(side.output), "log_probability": score}
            for side, score in zip(first.encoded.sides, first.output[0].tolist(), strict=True)
        )
        case, asked = self._case(encoded, logits[0], own, None), encoded.asked
        case = replace(
            case,
            prediction={**case.prediction, "log_probability": explained["log_probability"]},
            context={**case.context, "steps": [], "outputs": [explained, alternative]},
            settings={**case.settings, "score": "log_odds"},
            warnings=[*case.warnings, *_added_space(asked.against, other, asked.space)],
        )
        return build_problem(first, PreferenceReadout(first.encoded, first.output), case)

    @torch.no_grad()
    def _counterpart(
        self, encoded: EncodedGeneration, inputs: Mapping[str, Any], changes: Mapping[str, Any]
    ) -> Trace[Any]:
        """It is given the very tokens that are explained, and does not write its own."""
        require_only(["source"], inputs, changes)
        source, _ = self._source(changes.get("source", inputs["source"]), None)
        return replace(encoded, source=source, level="tokens").trace()

    def _source(self, text: object, max_tokens: int | None) -> tuple[Tokenised, int]:
        """The source, and the most tokens to write after it."""
        source = self.backbone.read_source(require_text("source", text, MOST_CHARACTERS))
        usual, most = self.backbone.output_limits(source)
        if max_tokens is not None:
            require_whole("max_tokens", max_tokens, 1, most)
        return source, max_tokens or usual

    def _outputs(self, inputs: Seq2SeqInputs, source: Tokenised, limit: int) -> tuple[Tokenised, Tokenised | None]:
        """The output to explain, and the model's own if it had to be written."""
        generator = self.backbone
        if inputs.output is None:
            own = generator.write(source, limit)
            return own, own
        forced = self._given("output", inputs.output, source, inputs.space)
        # Heedmap's own small models write in a moment, and only writing shows what a beam search would find.
        if not generator.symbols_are_units and not generator.searches:
            return forced, None
        own = generator.write(source, limit)
        return own if forced.text == own.text and generator.has_encoder else forced, own

    def _given(self, name: str, text: str, source: Tokenised, space: bool | None) -> Tokenised:
        """An output of the user's, if the model could write it. `name` is what a message calls it."""
        generator = self.backbone
        given = generator.read_output(require_text(name, text, MOST_CHARACTERS), source, space)
        names = {generator.label(token) for token in given.ids if generator.is_unknown(token)}
        if unknown := [piece for piece in given.unknown if piece not in names]:
            raise InputError(
                f"The model has no token for {quoted(unknown)}, so it cannot write this {name}. Reword it."
            )
        if all(map(generator.is_end, given.ids)):
            raise InputError(f"The model's tokenizer finds nothing to read in the {name}. Type some words.")
        if len(given) > (most := generator.output_limits(source)[1]):
            raise InputError(f"The {name} has {len(given):,} tokens, and the limit here is {most:,}. Shorten it.")
        return given

    def _case(self, encoded: EncodedGeneration, logits: Tensor, own: Tokenised | None, contrast: int | None) -> Case:
        """`logits` are [step, token]. `own` is the model's own output, if it is known."""
        generator, inputs, output = self.backbone, encoded.asked, encoded.output
        log_probabilities = logits.log_softmax(dim=-1).cpu()
        chosen = log_probabilities.gather(1, output.codes[list(encoded.steps), :1])
        steps = _described_steps(encoded, log_probabilities, chosen)
        context: dict[str, Any] = {"tokens": encoded.labels, "steps": steps, "noun": generator.noun}
        if contrast is not None:
            probability = log_probabilities[0, contrast].exp().item()
            context["contrast"] = {"label": generator.label(contrast), "probability": probability}

        is_own = own is not None and own.ids == output.ids
        cut_short = own is not None and generator.is_cut_short(own.ids, encoded.limit)
        prediction = Generation(
            output=output.text, forced=not is_own, own_output=None if own is None else own.text, cut_short=cut_short
        )
        if len(steps) == len(output):
            prediction = prediction.model_copy(update={"log_probability": chosen.sum().item()})

        remarks = _added_space(inputs.output, output, inputs.space)
        if is_own and (overruled := [step["label"] for step in steps if step["rank"] > 1]):
            remarks.append(
                f"The model's generation settings, such as beam search or a ban on repeats, chose {quoted(overruled)} "
                "over a likelier token. The scores are the model's own, before those settings."
            )
        warnings = self._warnings(encoded.source, encoded.limit if is_own and cut_short else None)

        named = inputs.contrast if isinstance(inputs.contrast, str) else contrast
        given = inputs.model_dump(include={"source", "output", "against", "space"})
        given |= {"token": encoded.step, "contrast": named}
        settings = {"score": inputs.score, "prefix": inputs.prefix, "baseline": encoded.baseline}
        return Case(
            inputs={name: value for name, value in given.items() if value is not None},
            prediction=prediction.to_dict(),
            context=context,
            settings={**settings, "units": name_of_level(encoded.level), "max_tokens": encoded.limit},
            warnings=[*warnings, *in_one_line(remarks)],
        )

    def _warnings(self, source: Tokenised, stopped_at: int | None) -> list[str]:
        """For a prediction and for its explanation. `stopped_at` is the limit, if that stopped the output."""
        warnings = [*self.backbone.warnings, *source.warnings]
        if source.unknown:
            warnings.append(f"The model does not know {quoted(source.unknown)} in the source, and reads it as unknown.")
        if stopped_at:
            warnings.append(f"The output stopped at the limit of {stopped_at} tokens. Raise max_tokens for more.")
        return warnings


def generation_of(generator: Generator, own: Tokenised, limit: int) -> Generation:
    """What `predict` gives for an output that the model wrote."""
    labels, cut_short = tuple(map(generator.label, own.ids)), generator.is_cut_short(own.ids, limit)
    return Generation(output=own.text, forced=False, cut_short=cut_short, tokens=labels)


def _require_one_question(inputs: Seq2SeqInputs) -> None:
    """A token is set against a token and a whole output against another, each with a score of its own."""
    if inputs.against is not None and (inputs.token is not None or inputs.contrast is not None):
        raise InputError("against sets two whole outputs against each other. Leave token and contrast out, or against.")
    if inputs.contrast is not None and inputs.token is None:
        raise InputError("A contrast needs the output token that it replaces. Pass token, as its text or number.")
    if inputs.score != "log_probability" and (inputs.contrast is not None or inputs.against is not None):
        compared = "tokens" if inputs.against is None else "outputs"
        raise InputError(f"A contrast is scored by the log-odds of the two {compared}. Leave score out.")


def _added_space(given: str | None, read: Tokenised, space: bool | None) -> list[str]:
    """A remark, if an output of the user's got a space that they did not ask for."""
    is_added = space is None and given not in (None, read.text)
    return [f"“{read.text[:30]}” is scored with a space before it (space=False joins it on)."] if is_added else []


def _step(labels: Sequence[str], token: str | int) -> int:
    """`token` is an output token's number, counting from 0, or its text."""
    if not isinstance(token, str):
        require_whole("token", token, 0, len(labels) - 1)
        return int(token)
    matches = [step for step, label in enumerate(labels) if label == token.strip()]
    if not matches and token in map(str, range(len(labels))):  # a flag gives a number as text
        return int(token)
    if not matches:
        raise InputError(f"The output has no token “{token[:30]}”. Give a number, or one of {quoted(labels, 30)}.")
    if len(matches) > 1:
        numbers = " or ".join(map(str, matches))
        raise InputError(f"The output has “{token.strip()}” {len(matches)} times. Give its number instead: {numbers}.")
    return matches[0]


def _contrast(encoded: EncodedGeneration, logits: Tensor, contrast: str | int) -> int:
    """The token to set against the one explained. `logits` [token] are those of its step.

    A number is a token's id. A listed alternative's label is that very token, which the text alone may not spell: it
    does not show whether a space comes first.
    """
    generator, (step,) = encoded.generator, encoded.steps
    explained = encoded.output.ids[step]
    if isinstance(contrast, str):
        text = require_text("contrast", contrast, _LONGEST_CONTRAST)
        listed = logits.topk(min(ALTERNATIVES, len(logits))).indices.tolist()
        matches = [token for token in listed if token != explained and generator.label(token) == text]
        ids = matches[:1] or generator.read_contrast(text, encoded.source, encoded.output, step)
        if not ids:
            raise InputError("The model's tokenizer finds nothing to read in the contrast. Type a word.")
        if generator.is_unknown(ids[0]) and text.strip() != generator.label(ids[0]):
            raise InputError(f"The model does not know “{text}”. Choose another contrast.")
    else:
        require_whole("contrast, as a token's id,", contrast, 0, len(logits) - 1)
        ids, text = [int(contrast)], generator.label(int(contrast))
    if ids[0] == explained:
        raise InputError(
            f"“{text}” starts with the very token that is explained, “{generator.label(explained)}”. "
            "Choose the token where the two differ, or another contrast."
        )
    if len(ids) > 1:
        first = generator.label(ids[0])
        doubt = f"“{text}” is {len(ids)} tokens, and a contrast is one. Its first stands for all that starts that way."
        raise Question(doubt, "contrast", {f"Contrast it with the first token, “{first}”": ids[0]}, "--set")
    return ids[0]


def _described_steps(encoded: EncodedGeneration, log_probabilities: Tensor, chosen: Tensor) -> list[dict[str, Any]]:
    """Each explained step's probability and alternatives. `chosen` [step, 1] is the output's own log-probability."""
    label, ids = encoded.generator.label, encoded.output.ids
    ranks = (log_probabilities > chosen + _CLOSE_LOGITS).sum(dim=1).add(1).tolist()
    best = log_probabilities.exp().topk(min(ALTERNATIVES, log_probabilities.shape[1]))
    return [
        {
            "step": step,
            "label": encoded.labels[step],
            "span": (place := encoded.output.tokens[step]) and [place.start, place.end],
            "probability": chosen[row].exp().item(),
            "rank": ranks[row],
            "alternatives": [
                {"label": label(token), "token": token, "probability": share, "chosen": token == ids[step]}
                for token, share in zip(best.indices[row].tolist(), best.values[row].tolist(), strict=True)
            ],
        }
        for row, step in enumerate(encoded.steps)
    ]
