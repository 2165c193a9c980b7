"""What the user asked to have explained, checked and in tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

from heedmap.attribution.errors import InputError, require_whole
from heedmap.models.data.pairs import MOST_CHARACTERS
from heedmap.models.tasks.generate.writer import Tokenised, Writer, quoted
from heedmap.models.text.units import require_text


@dataclass(frozen=True)
class Written:
    source: Tokenised
    own: Tokenised  # the model's greedy output
    output: Tokenised  # the one to explain: the model's own, or a forced one
    limit: int
    cut_short: bool  # the length limit stopped the model's own output

    @property
    def forced(self) -> bool:
        return list(self.output.ids) != list(self.own.ids)

    @property
    def warnings(self) -> list[str]:
        warnings = [*self.source.warnings]
        for name, text in (("source", self.source), ("output", self.output)):
            if pieces := [text.text[slice(*span)].strip() for at in text.unknown if (span := text.spans[at])]:
                warnings.append(f"The model does not know {quoted(pieces)} in the {name}, and reads it as unknown.")
        return warnings


def written(writer: Writer, source: object, output: object = None, max_tokens: int | None = None) -> Written:
    read = writer.read_source(require_text("source", source, MOST_CHARACTERS))
    limit, most = writer.output_limits(read)
    if max_tokens is not None:
        require_whole("max_tokens", max_tokens, 1, most)
        limit = int(max_tokens)
    forced = None if output is None else writer.read_output(require_text("output", output, MOST_CHARACTERS), read)
    if forced is not None and not any(forced.spans):
        raise InputError("The model's tokenizer finds nothing to read in the output. Type some words.")
    if forced is not None and len(forced.ids) > most:
        raise InputError(f"The output has {len(forced.ids):,} tokens, and the limit here is {most:,}. Shorten it.")
    own = writer.spelled(writer.write(read, limit))
    # Tokenising the model's own text again need not give the tokens that it wrote.
    chosen = own if forced is None or forced.text == own.text else forced
    return Written(read, own, chosen, limit, cut_short=len(own.ids) == limit and not writer.is_end(own.ids[-1]))


def step_labels(writer: Writer, output: Tokenised) -> list[str]:
    return [writer.label(token) for token in output.ids]


def chosen_step(labels: Sequence[str], token: object) -> int:
    """`token` is an output token's number, counting from 0, or its text."""
    if not isinstance(token, str):
        require_whole("token", token, 0, len(labels) - 1)
        return range(len(labels))[token]  # type: ignore[call-overload]
    matches = [step for step, label in enumerate(labels) if label == token.strip()]
    if not matches:
        raise InputError(f"The output has no token “{token[:30]}”. Give a number, or one of {quoted(labels, 30)}.")
    if len(matches) > 1:
        numbers = " or ".join(map(str, matches))
        raise InputError(f"The output has “{token.strip()}” {len(matches)} times. Give its number instead: {numbers}.")
    return matches[0]


def chosen_rival(writer: Writer, output: Tokenised, step: int, contrast: object) -> tuple[int, list[str]]:
    """The token to set against the one at `step`, and any warning."""
    text = require_text("contrast", contrast, 200)
    ids = writer.read_rival(text, output, step)
    if not ids:
        raise InputError("The model's tokenizer finds nothing to read in the contrast. Type a word.")
    if writer.is_unknown(ids[0]):
        raise InputError(f"The model does not know “{text}”. Choose another contrast.")
    if ids[0] == output.ids[step]:
        raise InputError(
            f"“{text}” starts with the very token that is explained, “{writer.label(ids[0])}”. "
            "Choose the token where the two differ, or another contrast."
        )
    if len(ids) == 1:
        return ids[0], []
    return ids[0], [f"“{text}” is {len(ids)} tokens, and only its first, “{writer.label(ids[0])}”, is compared."]
