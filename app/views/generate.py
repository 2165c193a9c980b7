"""The view of a generated output, token by token."""

import math
from collections.abc import Mapping
from dataclasses import replace

from heedmap.app.figures.blocks import Block, Heading, Headline, Note, Table
from heedmap.app.figures.charts import matrix_chart
from heedmap.app.figures.text import Text, painted, painted_result, strokes_of
from heedmap.app.figures.theme import one_line
from heedmap.app.views.base import LONGEST_NAME, View, score_of
from heedmap.attribution.wording import percent
from heedmap.models.tasks.generate.schema import Seq2SeqDisplay, Step
from heedmap.models.text.spans import LEVELS

LONGEST_ENLARGED = 60  # characters; a few single symbols are too small to read as running text
MISSED = "⚠"


class GenerateView(View):
    display: Seq2SeqDisplay

    def nouns(self) -> str:
        units = self.display.settings.units
        return "symbols" if self.display.context.noun == "symbol" and units in LEVELS else units

    def unit_name(self, unit: int) -> str:
        found = self.result.units[unit]
        return found.label if found.kind == "source" else f"{found.label} (earlier output)"

    def explained(self, target: int) -> str:
        if outputs := self.display.context.outputs:
            first, second = (one_line(one.output, LONGEST_NAME) for one in outputs)
            return f"the log-odds of “{first}” against “{second}”"
        label, contrast = self.display.context.steps[target].label, self.display.context.contrast
        if contrast:
            return f"the log-odds of “{label}” against “{contrast.label}”"
        return score_of(self.result.targets[target].score_kind, label)

    def holding(self) -> tuple[str, str]:
        what = self.display.context.noun if "token" in self.result.inputs else "output"
        if self.display.context.outputs:
            what = "model's preference between the two outputs"
        return f"keeps the {what}", f"changes the {what}"

    def texts(self) -> Mapping[str, Text]:
        source, output = self.display.inputs.source, self.display.prediction.output
        large = self.display.context.noun == "symbol" and max(len(source), len(output)) <= LONGEST_ENLARGED
        return {"source": Text("Source", source, large=large), "prefix": Text("Output", output, large=large)}

    def headline(self) -> Headline:
        prediction, details = self.display.prediction, []
        if prediction.forced and prediction.own_output is not None:
            details.append(f"The model itself writes “{prediction.own_output.strip()}”")
        if outputs := self.display.context.outputs:
            other, lead = one_line(outputs[1].output, LONGEST_NAME), self.result.targets[0].score
            finds = "less likely" if lead >= 0 else "likelier"
            details.append(
                f"Rather than “{other}”, which the model finds {finds}, by {abs(lead):.3g} in log-probability"
            )
        elif prediction.log_probability is not None:
            details.append(f"Probability of the whole output {percent(math.exp(prediction.log_probability))}")
        title = "Forced output" if prediction.forced else "Output"
        return Headline(title, prediction.output.strip() or "(empty)", " · ".join(details))

    def evidence(self, target: int, level: str = "words") -> list[Block]:
        if self.display.context.outputs:
            return [painted_result(self.result, target, {"source": self.texts()["source"]}, level)]
        step, texts = self.display.context.steps[target], dict(self.texts())
        start, end = self._place_of(target)
        strokes = strokes_of(self.result, target, texts, level)
        # A word that the token ends is painted only as far as it had been written.
        earlier = [stroke for stroke in strokes.get("prefix", ()) if stroke.start < start]
        strokes["prefix"] = [replace(stroke, end=min(stroke.end, start)) for stroke in earlier]
        texts["prefix"] = replace(texts["prefix"], title=f"Output, up to “{step.label}”", outline=(start, end))
        blocks: list[Block] = [painted(texts, strokes, signed=self.result.signed, divided=level == "tokens")]
        if self.result.targets[target].converged is False:
            blocks.append(Note(f"The values for “{step.label}” do not add up, so read them as rough.", "warning"))
        return blocks

    def details(self, target: int) -> list[Block]:
        result, noun = self.result, self.display.context.noun
        if outputs := self.display.context.outputs:
            scored = [(one.output.strip(), one.tokens, one.log_probability) for one in outputs]
            told = (
                "A positive value favours the first output, and a negative one the second. Each "
                f"{noun} lowers an output's log-probability, so a longer output starts behind."
            )
            columns = ["Output", f"{noun.capitalize()}s", "Log-probability"]
            return [Heading("The two outputs"), Table(columns, scored), Note(told)]
        blocks: list[Block] = []
        if len(result.targets) > 1:
            labels = [marked(one.label, one.converged) for one in result.targets]
            for kind, title in (("source", "Source by output"), ("prefix", "Earlier output by output")):
                if any(unit.kind == kind for unit in result.units):
                    blocks += [Heading(title), *matrix_chart(result, kind, labels, title)]
            missed = f" {MISSED} marks a {noun} whose values do not add up."
            caption = f"Each row is one output {noun}, coloured on its own scale. Hover for the raw value."
            blocks.append(Note(caption + missed * any(one.converged is False for one in result.targets)))
        rows = [
            (step.step + 1, marked(step.label, one.converged), percent(step.probability), _others(step))
            for step, one in zip(self.display.context.steps, result.targets, strict=True)
        ]
        columns = ["Step", noun.capitalize(), "Probability", "Alternatives"]
        return [*blocks, Heading("Each step and its alternatives"), Table(columns, rows)]

    def _place_of(self, target: int) -> tuple[int, int]:
        """Where the token is in the output. One with no text, such as the end token, stands after what came before."""
        steps = self.display.context.steps
        if span := steps[target].span:
            return span[0], span[1]
        written = [step.span[1] for step in steps[:target] if step.span]
        end = written[-1] if written else len(self.display.prediction.output) * (steps[target].step > target)
        return end, end


def marked(label: str, converged: bool | None) -> str:
    return f"{label} {MISSED}" if converged is False else label


def _others(step: Step) -> str:
    others = [token for token in step.alternatives if not token.chosen][:3]
    return ",  ".join(f"{token.label} ({percent(token.probability)})" for token in others)
