"""The releases that added cases. A directory of outputs is held to those of its own release."""

import re
from typing import Annotated

import msgspec

RELEASE_PATTERN = r"\d{1,6}(\.\d{1,6})+([a-z.+][\w.+]{0,40})?"
Release = Annotated[str, msgspec.Meta(pattern=f"^{RELEASE_PATTERN}$")]

FIRST_RELEASE = "0.1.0"
# Later builds of 0.1.0 added cases without changing the version. Their files say `added = true`.
AFTER_FIRST_RELEASE = "0.1.0.post1"
# The first release to export a case that is longer than the context as several calls.
FIRST_WITH_PARTS = "0.2.0"


def release_order(release: str) -> tuple[int, ...]:
    """A sort key: "0.2.0" comes after "0.1.0.post1", and that after "0.1.0"."""
    return tuple(map(int, re.findall(r"\d+", release)))
