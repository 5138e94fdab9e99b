"""The one thread pool: work is done in parallel, and its results come back in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def ordered_map(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    *,
    ahead: int | None = None,
    abort: Callable[[], None] = lambda: None,
) -> Iterator[Result]:
    """As `map`, with `work` on several threads. `items` is read by the caller's thread alone.

    If reading `items` raises, the results of the items before it still come first.

    Args:
        ahead: the most items that may wait for their result to be taken, which bounds the memory.
            By default it is `threads`.
        abort: makes the work in flight end soon, once its results are no longer wanted.
    """
    if threads <= 1:
        yield from map(work, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    pending: deque[Future[Result]] = deque()
    problems: list[Exception] = []
    pool = ThreadPoolExecutor(threads)
    try:
        for item in _until_raised(items, problems):
            pending.append(pool.submit(work, item))
            if len(pending) > (ahead or threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BaseException:
        abort()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
    if problems:
        raise problems.pop()


def _until_raised(items: Iterable[Item], problems: list[Exception]) -> Iterator[Item]:
    try:
        yield from items
    except Exception as problem:
        problems.append(problem)
