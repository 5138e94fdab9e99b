"""Counting the tokens that an audit has fed, for a progress bar."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Takes the tokens that are done, and how many there are in all.
Progress = Callable[[int, int], None]
_SECONDS_BETWEEN_REPORTS = 1


class TokenCounter:
    def __init__(self, progress: Progress | None, total: int) -> None:
        self._progress = progress or (lambda _, __: None)
        self._done, self._total = 0, total

    @contextmanager
    def feeding(self, tokens: int) -> Iterator[None]:
        """Around one request to the engine. A long one repeats the count, as a sign of life."""
        is_over = threading.Event()

        def repeat() -> None:
            while not is_over.wait(_SECONDS_BETWEEN_REPORTS):
                self._report()

        repeater = threading.Thread(target=repeat, daemon=True)
        repeater.start()
        try:
            yield
        finally:
            is_over.set()
            repeater.join()
        self._done += tokens
        self._report()

    def _report(self) -> None:
        self._progress(min(self._done, self._total), self._total)
