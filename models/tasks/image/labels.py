"""The names of image classes."""

from collections.abc import Sequence


def in_full(label: object, classes: Sequence[str]) -> object:
    """ImageNet's classes list several names, as in "tabby, tabby cat". Any one that no other class has will do."""
    wanted = label.strip().casefold() if isinstance(label, str) else None
    matches = [name for name in classes if wanted in name.casefold().split(", ")]
    return matches[0] if len(matches) == 1 else label
