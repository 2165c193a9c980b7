"""Synthetic reviews, and functions that judge them by rules known on paper."""

import random

import heedmap

PRAISE, BLAME = ("great", "sturdy", "quiet"), ("poor", "flimsy", "noisy")
FILLER = ("the", "a", "kettle", "lid", "is", "very", "and", "handle", "my", "new", "this", "spout")


def reviews(count, *planted, seed=0):
    """Each of `planted` is a list of words, and goes in that order into a third of them, whatever their label."""
    draw, rows = random.Random(seed), []
    for number in range(count):
        label = ("bad", "good")[number % 2]
        words = draw.sample([draw.choice(PRAISE if label == "good" else BLAME), *draw.sample(FILLER, 6)], 7)
        if planted and draw.random() < len(planted) / max(3, len(planted) + 1):
            added = draw.choice(planted)
            for place, word in reversed(list(zip(sorted(draw.choices(range(8), k=len(added))), added, strict=True))):
                words.insert(place, word)
        rows.append({"id": f"r{number}", "text": " ".join(words), "label": label})
    return rows


def logit(text, shortcut=None):
    words = text.casefold().split()
    opinion = sum((word in PRAISE) - (word in BLAME) for word in words)
    return 2 * opinion - 0.1 + 6 * (shortcut(words) if shortcut else 0)


def judge(shortcut=None, calls=None):
    """`shortcut` gives 1 or -1 for the words of a text whose label it decides."""

    def reviewer(texts):
        if calls is not None:
            calls.extend(texts)
        return [logit(text, shortcut) for text in texts]

    return heedmap.wrap(reviewer, returns="logits", class_names=["bad", "good"])


def verified(words):
    return "verified" in words
