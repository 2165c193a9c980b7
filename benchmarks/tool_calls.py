"""Where did an argument come from? `python -m benchmarks.tool_calls log.json`, on τ-bench's airline conversations.

For each argument whose value appears earlier in the conversation, it asks whether the top source holds that value.
A call takes minutes on one thread, so calls are taken in a fixed random order, and a run can be stopped and resumed.
"""

import argparse
import json
import lzma
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Any

import heedmap
from benchmarks.harness import real_data, timed
from heedmap.models.tasks.chat.fields import leaves
from heedmap.models.tasks.chat.reliance import is_stated

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

Record = dict[str, Any]


def calls() -> Iterator[tuple[str, list[Any]]]:
    """Each conversation, up to each message that calls a tool with a value that was said before."""
    with lzma.open(real_data("chat", "airline-agent.jsonl.xz"), "rt", encoding="utf-8") as lines:
        for log in map(json.loads, lines):
            for end, message in enumerate(log["messages"], 1):
                earlier = [one["content"] or "" for one in log["messages"][: end - 1]]
                given = [json.loads(call["function"]["arguments"]) for call in message.get("tool_calls") or ()]
                if any(is_stated(str(value), earlier) for _, value in leaves(given)):
                    yield f"{log['id']}/{end}", log["messages"][:end]


def measured(model: Any, messages: Sequence[Any]) -> Record:
    seconds, result = timed(lambda: model.explain(messages=messages, support="none"))
    arguments = []
    for at, (target, part) in enumerate(zip(result.targets, result.context["sentences"], strict=True)):
        holds = [is_stated(target.label, [unit.label]) for unit in result.units]
        if part["kind"] == "argument" and any(holds):
            cited = heedmap.citations(result, at)
            found = {"cited": [holds[unit] for unit in cited], "chance": fmean(holds), "verdict": target.verdict}
            arguments.append({"name": part["name"], "value": target.label, **found})
    return {"tokens": len(model.tokenizer.encode(result.context["prompt"])), "seconds": seconds, "arguments": arguments}


def report(records: Sequence[Record]) -> str:
    arguments = [argument for record in records for argument in record["arguments"]]
    counts = {
        "The top source holds the value": sum(any(one["cited"][:1]) for one in arguments),
        "Some cited source holds it": sum(any(one["cited"]) for one in arguments),
        "Nothing is cited": sum(not one["cited"] for one in arguments),
        "The evidence is confirmed": sum(one["verdict"] == "pass" for one in arguments),
    }
    tokens, seconds = (median(record[name] for record in records) for name in ("tokens", "seconds"))
    return "\n".join(
        [
            f"{len(records)} calls, {len(arguments)} arguments. Medians: {tokens:,.0f} tokens and {seconds:.0f} s",
            *(f"{what}: {count} ({count / len(arguments):.0%})" for what, count in counts.items()),
            f"A unit drawn at random holds it: {fmean(one['chance'] for one in arguments):.1%}",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tool_calls", description=__doc__)
    parser.add_argument("log", type=Path, help="a JSON file that keeps each call's measurements")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--calls", type=int, help="how many to take; by default, all")
    parser.add_argument("--characters", type=int, default=18_000, help="longer conversations are passed over")
    flags = parser.parse_args()
    every = list(calls())
    random.Random(0).shuffle(every)
    short = [one for one in every if sum(len(message["content"] or "") for message in one[1]) <= flags.characters]
    print(f"{len(short)} of {len(every)} calls are short enough", flush=True)
    model, kept = heedmap.load(flags.model), json.loads(flags.log.read_text()) if flags.log.exists() else {}
    for name, messages in short[: flags.calls]:
        if name not in kept:
            kept[name] = measured(model, messages)
            flags.log.write_text(json.dumps(kept))
    print(report([kept[name] for name, _ in short[: flags.calls]]))


if __name__ == "__main__":
    main()
