"""What a result says about an output: each step's probability and alternatives, and whatever needs a warning."""

from typing import Any

from torch import Tensor

from heedmap.attribution.problem import Case
from heedmap.models.tasks.generate.request import ALTERNATIVES, Request
from heedmap.models.text.generator import Generator
from heedmap.models.text.tokens import Tokenised, quoted

CLOSE_LOGITS = 1e-3  # writing reuses earlier states and teacher forcing does not, so their rounding differs


def case_of(
    generator: Generator, request: Request, own: Tokenised | None, logits: Tensor, contrast: int | None
) -> Case:
    """`logits` are [step, token]. `own` is the model's own output, if it is known."""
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
    # BART and its kin are made to write their end token when the limit comes.
    ended_by_force = not is_forced and len(steps) == len(output) == request.limit and ranks[-1] > 1
    cut_short = ended_by_force or (own is not None and is_cut_short(generator, own, request.limit))
    prediction = {"output": output.text, "forced": is_forced, "own_output": None if own is None else own.text}
    prediction["cut_short"] = cut_short
    if len(steps) == len(output):
        prediction["log_probability"] = chosen.sum().item()

    warnings = [*generator.warnings, *warnings_on(request.source, "source"), *warnings_on(output, "output")]
    overruled = [step["label"] for step in steps[: len(steps) - ended_by_force] if step["rank"] > 1]
    if cut_short and not is_forced:
        warnings.append(f"The output stopped at the limit of {request.limit} tokens. Raise max_tokens for more.")
    if overruled and not is_forced:
        warnings.append(
            f"The model's generation settings, such as a ban on repeats, chose {quoted(overruled)} over a likelier "
            "token. The scores are the model's own, before those settings."
        )
    return Case(prediction=prediction, context=context, warnings=warnings)


def is_cut_short(generator: Generator, output: Tokenised, limit: int) -> bool:
    return len(output) == limit and not generator.is_end(output.ids[-1])


def warnings_on(text: Tokenised, name: str) -> list[str]:
    unknown = f"The model does not know {quoted(text.unknown)} in the {name}, and reads it as unknown."
    return [*text.warnings, *([unknown] if text.unknown else [])]
