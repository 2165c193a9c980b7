"""Indirect-object prompts for GPT-2. The corrupted one has the other person give, so the answer swaps."""

from itertools import cycle

GPT2 = "openai-community/gpt2"
SENTENCES = (
    "When {} and {} got to the harbor, {} passed a rope to",
    "After {} and {} went into the library, {} handed a map to",
    "While {} and {} waited at the station, {} gave a ticket to",
    "Once {} and {} came to the farm, {} offered an apple to",
    "When {} and {} met at the museum, {} showed a photo to",
)
NAMES = "Anna Tom Sarah David Laura Peter Emma James Alice Mark Kate Paul Lucy Daniel Rachel Simon Julia Henry Amy Adam"


def prompts() -> list[dict[str, str]]:
    """Twenty, in half of which the giver is named first."""
    names = NAMES.split()
    made = []
    for number, sentence in zip(range(len(names)), cycle(SENTENCES)):
        receiver, giver = names[number], names[(number + 7) % len(names)]
        order = (receiver, giver) if number // 2 % 2 else (giver, receiver)
        source, corrupted = (sentence.format(*order, subject) for subject in (giver, receiver))
        made.append({"source": source, "corrupted": corrupted, "answer": f" {receiver}", "contrast": f" {giver}"})
    return made
