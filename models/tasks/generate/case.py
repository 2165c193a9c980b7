"""What a result says about an output: each step's probability and alternatives, and whatever needs a warning."""

from typing import Any

from torch import Tensor

from heedmap.attribution.problem import Case
from heedmap.models.data.files.reading import in_one_line
from heedmap.models.tasks.generate.request import Request
from heedmap.models.text.generator import ALTERNATIVES, Generator
from heedmap.models.text.tokens import Tokenised, quoted

CLOSE_LOGITS = 1e-3  # writing reuses earlier states and teacher forcing does not, so their rounding differs


def case_of(
    generator: Generator, request: Request, own: Tokenised | None, logits: Tensor, contrast: int | None, is_spaced: bool
) -> Case:
    """`logits` are [step, token]. `own` is the model's own output, if it is known.

    `is_spaced` says that a space was put before a given output, which the user had not asked for.
    """
    output, log_probabilities = request.output, logits.log_softmax(dim=-1).cpu()
    chosen = log_probabilities.gather(1, output.codes[list(request.steps), :1])
    ranks = (log_probabilities > chosen + CLOSE_LOGITS).sum(dim=1).add(1).tolist()
    shares, likeliest = (rows.tolist() for rows in log_probabilities.exp().topk(min(ALTERNATIVES, logits.shape[1])))
    ids = output.ids
    steps: list[dict[str, Any]] = [
        {
            "step": step,
            "label": generator.label(ids[step]),
            "span": (place := output.tokens[step]) and [place.start, place.end],
            "probability": chosen[index].exp().item(),
            "rank": ranks[index],
            "alternatives": [
                {"label": generator.label(token), "token": token, "probability": share, "chosen": token == ids[step]}
                for token, share in zip(likeliest[index], shares[index], strict=True)
            ],
        }
        for index, step in enumerate(request.steps)
    ]
    context: dict[str, Any] = {
        "tokens": [generator.label(token) for token in ids],
        "steps": steps,  # one for each target
        "noun": "symbol" if generator.symbols_are_units else "token",
    }
    if contrast is not None:
        probability = log_probabilities[0, contrast].exp().item()
        context["contrast"] = {"label": generator.label(contrast), "probability": probability}
    is_forced = own is None or own.ids != ids
    cut_short = own is not None and generator.is_cut_short(own.ids, request.limit)
    prediction = {"output": output.text, "forced": is_forced, "own_output": None if own is None else own.text}
    prediction["cut_short"] = cut_short
    if len(steps) == len(output):
        prediction["log_probability"] = chosen.sum().item()

    remarks = []
    if is_spaced:
        remarks.append(f"“{output.text[:30]}” is scored with a space before it (space=False joins it on).")
    if not is_forced and (overruled := [step["label"] for step in steps if step["rank"] > 1]):
        remarks.append(
            f"The model's generation settings, such as beam search or a ban on repeats, chose {quoted(overruled)} over "
            "a likelier token. The scores are the model's own, before those settings."
        )
    warnings = warnings_on(generator, request.source, request.limit if cut_short and not is_forced else None)
    return Case(prediction=prediction, context=context, warnings=[*warnings, *in_one_line(remarks)])


def warnings_on(generator: Generator, source: Tokenised, stopped_at: int | None) -> list[str]:
    """For a prediction and for its explanation. `stopped_at` is the limit, if that stopped the output."""
    warnings = [*generator.warnings, *source.warnings]
    if source.unknown:
        warnings.append(f"The model does not know {quoted(source.unknown)} in the source, and reads it as unknown.")
    if stopped_at:
        warnings.append(f"The output stopped at the limit of {stopped_at} tokens. Raise max_tokens for more.")
    return warnings
