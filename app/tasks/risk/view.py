"""How a risk result is shown: the curve, what moved it, and what the model did not read."""

import numpy as np

from heedmap.app.figures.blocks import Block, Heading, Headline, Note, Table
from heedmap.app.figures.risk_charts import (
    MOST_ROWS,
    attention_over_time,
    risk_curve,
    variable_traces,
    variables_by_time,
)
from heedmap.app.figures.risk_ranking import ranked_list
from heedmap.app.figures.risk_timeline import Timeline, moment, percent
from heedmap.app.figures.theme import Scale
from heedmap.app.views.base import View
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.maps import AttentionMaps

ALERT_THRESHOLD = 1e-4
MOST_LISTED, MOST_OPPOSING, MOST_TRACES = 8, 3, 4
DISCLAIMER = "This is a research tool, not a medical device. It shows what moved a model, not what harmed a patient."

_SCORES = {
    "logit": "the log-odds of the risk",
    "window_logit_sum": "the sum of the log-odds over the window",
    "window_logit_mean": "the mean log-odds over the window",
}


class RiskView(View):
    title = "Clinical risk"

    def nouns(self, result: Explanation) -> str:
        return "observations"

    def headline(self, result: Explanation) -> Headline:
        timeline = Timeline(result)
        before, risk, when = (
            result.prediction["risk_before"],
            result.prediction["risk"],
            moment(timeline.at, timeline.origin),
        )
        if not timeline.first:
            return Headline("Predicted risk", percent(risk), f"At {when}. Nothing was observed before the window.")
        detail = f"Over the {result.inputs['window_hours']:g} hours to {when}"
        return Headline("Predicted risk", f"{percent(before)} → {percent(risk)}", detail)

    def explained(self, result: Explanation, target: int) -> str:
        is_risk = result.method == "prediction_difference"
        return "the risk" if is_risk else _SCORES[result.targets[target].score_kind]

    def evidence(self, result: Explanation, target: int, level: str = "words") -> list[Block]:
        if "switched_off" in result.experiments:  # the curve would still be that of the real values
            return self.compared(result, target)
        timeline = Timeline(result)
        return [risk_curve(timeline), _split(timeline), *self.compared(result, target)]

    def compared(self, result: Explanation, target: int) -> list[Block]:
        """The observations that push the way the values moved the risk, then the strongest that push against it."""
        timeline, values = Timeline(result), result.targets[target].values
        scale, score_title = Scale.of(values, result.signed), _score_title(result)
        rising = not result.signed or result.method == "gradient" or values.sum() >= 0
        blocks: list[Block] = []
        for sign, most in ((1 if rising else -1, MOST_LISTED), (-1 if rising else 1, MOST_OPPOSING)):
            found = [at for at in np.argsort(-sign * values, kind="stable") if sign * values[at] > ALERT_THRESHOLD]
            if found:
                title = _list_title(result, sign) + f" (top {most} of {len(found):,})" * (len(found) > most)
                rows = [(timeline.in_words(at), float(values[at])) for at in found[:most]]
                blocks.append(ranked_list(title, score_title.capitalize(), rows, scale))
        return blocks or [Note(f"No observation in the window scores more than {ALERT_THRESHOLD:g} either way.")]

    def details(self, result: Explanation, target: int) -> list[Block]:
        timeline = Timeline(result)
        codes = list(timeline.totals(target))
        shown = f"The {MOST_ROWS} strongest of {len(codes)} variables. " * (len(codes) > MOST_ROWS)
        return [
            Heading("Variables by time"),
            variables_by_time(timeline, target, _score_title(result)),
            Note(f"{shown}A dot marks a measurement. Scores in one cell are added up."),
            Heading("The leading variables"),
            variable_traces(timeline, target, codes[:MOST_TRACES]),
            *_left_out(timeline),
            Note(DISCLAIMER, "remark"),
        ]

    def attention(self, result: Explanation) -> list[Block]:
        timeline = Timeline(result)
        weights = next(maps for maps in result.attention if isinstance(maps, AttentionMaps)).heads[0, 0][0]
        caption = (
            f"The window gets {weights[timeline.first :].sum():.0%} of the attention. Each weight falls on the LSTM's "
            "summary of the stay up to that time, and not on that one result."
        )
        return [attention_over_time(timeline, weights), Note(caption)]

    def unit_name(self, result: Explanation, unit: int) -> str:
        return Timeline(result).in_words(unit)

    def holding(self, result: Explanation) -> tuple[str, str]:
        return "keeps most of the change in risk that values explain", "undoes most of that change"


def _split(timeline: Timeline) -> Note:
    """What attribution to values can and cannot cover."""
    result = timeline.result
    risk, unchanged = result.prediction["risk"], result.context["risks_with_values_unchanged"][-1]
    covers = "both parts" if result.method == "prediction_difference" else "the first part only"
    covered = f" The scores below cover {covers}." if result.signed and result.method != "gradient" else ""
    if not timeline.first:
        return Note(
            f"The values account for {_points(risk - unchanged)}. The same tests at the same times, with typical "
            f"values, give {percent(unchanged)}.{covered}"
        )
    before = result.prediction["risk_before"]
    return Note(
        f"Of the change of {_points(risk - before)}, changed values account for {_points(risk - unchanged)}, and time "
        f"passing and which tests were ordered for {_points(unchanged - before)}: the dotted line has the same tests "
        f"at the same times, with each variable held at its last earlier value.{covered}"
    )


def _points(change: float) -> str:
    return f"{100 * change:+.1f} points".replace("-", "−")


def _score_title(result: Explanation) -> str:
    if not result.signed:
        return "weight"
    return {"prediction_difference": "change in risk", "gradient": "slope"}.get(result.method, "log-odds")


def _list_title(result: Explanation, sign: int) -> str:
    if not result.signed:
        return "Most weight"
    if result.method == "gradient":
        return f"A higher value would {'raise' if sign > 0 else 'lower'} the risk"
    return "Raised the risk" if sign > 0 else "Lowered the risk"


def _left_out(timeline: Timeline) -> list[Block]:
    found, read = timeline.result.context["left_out"], len(timeline.curve["hours"])
    if not found:
        return [Note(f"The model read all {read:,} observations, and {read - timeline.first:,} are in the window.")]
    rows = [
        [
            one["reason"].capitalize(),
            one["count"],
            ", ".join(f"{label} ({count:,})" for label, count in one["examples"].items())
            + ", …" * (sum(one["examples"].values()) < one["count"]),
        ]
        for one in found
    ]
    return [
        Heading("Left out"),
        Note(f"The model read {read:,} observations, and {sum(one['count'] for one in found):,} were left out."),
        Table(["Reason", "Count", "Which"], rows),
    ]


VIEW = RiskView()
