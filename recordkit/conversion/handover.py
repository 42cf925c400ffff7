"""Handing batches from the thread that reads to the thread that writes."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from recordkit.threads import ThreadPool

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Abandoned(BaseException):
    """Unwinds a consumer whose items will not all come."""


def consume_behind(consumer: Callable[[Iterator[Item]], Result], items: Iterable[Item]) -> Result:
    """`consumer(items)` on another thread, while this one draws the next items. Either's failure stops both.

    So Ctrl-C reaches a read that blocks, and a user's iterator stays on the thread that made it.
    """
    handed: queue.SimpleQueue[Any] = queue.SimpleQueue()
    room, end, abandon = threading.Semaphore(2), object(), object()

    def received() -> Iterator[Item]:
        while (item := handed.get()) is not end:
            if item is abandon:
                raise _Abandoned
            room.release()
            yield item

    with ThreadPool(1) as pool:
        try:
            result = pool.submit(consumer, received())
            result.add_done_callback(lambda _: room.release())
            for item in items:
                room.acquire()
                if result.done():
                    break
                handed.put(item)
            handed.put(end)
            result.exception()  # Leaving the pool would drop a consumer that has not begun.
        except Exception:
            handed.put(abandon)
            if isinstance(earlier := result.exception(), Exception):
                raise earlier from None
            raise
        finally:
            handed.put(abandon)
    return result.result()
