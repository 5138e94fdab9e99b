"""A set of layer indices as text."""

from collections.abc import Iterable
from itertools import groupby


def layers_text(layers: Iterable[int]) -> str:
    """Such as "layer 3" or "layers 0-4, 6". Every layer is covered, however long the text gets."""
    ordered = sorted(set(layers))
    ranges = [
        [layer for _, layer in consecutive]
        for _, consecutive in groupby(enumerate(ordered), lambda item: item[1] - item[0])
    ]
    texts = (f"{each[0]}-{each[-1]}" if len(each) > 1 else str(each[0]) for each in ranges)
    return f"{'layer' if len(ordered) == 1 else 'layers'} {', '.join(texts)}"
