"""The loops of a StreamDataset, in the main process and in a worker, with the states that torchdata saves."""

from __future__ import annotations

import warnings
from collections.abc import Generator, Iterator, Mapping
from typing import Any

import torch

from recordkit.errors import BadValueError, CorruptionError, RecordKitError, RecordKitWarning, UsageError
from recordkit.stream.cursor import Cursor
from recordkit.stream.state import Position, state_from_json
from recordkit.stream.stream import Stream, cursor_of, share_of_loop
from recordkit.torch.callers import is_called_from
from recordkit.torch.tensors import converted
from recordkit.torch.workers import WorkerLink


class OwnLoop(Iterator[Any]):
    """A loop in the main process. A StatefulDataLoader saves its state, which tells an ended loop from the next one."""

    def __init__(self, batches: Generator[Any, None, None], cursor: Cursor, link: WorkerLink) -> None:
        self._batches, self._cursor, self._link, self._start = batches, cursor, link, cursor.start
        self._is_empty = link.is_loop_empty()
        self._note(is_resumed=False)

    def __next__(self) -> Any:
        if self._is_empty:
            raise StopIteration
        return next(self._batches)

    def close(self) -> None:
        self._batches.close()

    def state_dict(self) -> dict[str, Any]:
        position = self._cursor.position
        return {"has_ended": self._is_empty or (position.is_between_loops and position.epoch != self._start.epoch)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._is_empty = state["has_ended"]
        self._note(is_resumed=True)

    def _note(self, is_resumed: bool) -> None:
        self._link.note_loop(None, self._start.epoch if self._is_empty else _next_epoch(self._cursor), is_resumed)


class WorkerShare:
    """One worker's turns of a loop, over its own copy of the stream. A StatefulDataLoader saves and loads it."""

    def __init__(self, stream: Stream, link: WorkerLink, state: Mapping[str, Any] | None = None) -> None:
        self._stream, self._cursor, self._link = stream, cursor_of(stream), link
        self.is_loaded, self._steps, self._is_empty = state is not None, 0, link.is_loop_empty()
        self._start = self._sent_before_fork = self._cursor.start
        if state is not None:
            if state_from_json(state).batching != self._cursor.batching or not torch.utils.data.get_worker_info():
                raise UsageError(
                    "A worker's state fits only the same workers, batch settings and world size. "
                    "stream.to_loader() resumes with any."
                )
            stream.load_state_dict(state)
            self._steps, self._is_empty = state["worker_steps"], state["is_empty"]

    def begin(self, worker: int, workers: int) -> Iterator[Any]:
        """Errors wait for `next`, because a persistent worker dies of any in `iter`."""
        link, cursor, is_resumed = self._link, self._cursor, self.is_loaded
        self.is_loaded = False
        # A StatefulDataLoader waits for all its workers to begin each loop, so each can count the loops by itself.
        if not (is_called_from("torchdata") and (cursor.epochs or is_resumed or link.next_epoch_in(worker) is None)):
            return self._batches(worker, workers, None)
        sent, next_epoch = link.start_loop_in(worker, may_go_on=True), link.next_epoch_in(worker)
        sent = sent or self._sent_before_fork
        if worker == 0 and next_epoch is not None and not is_resumed and link.is_unfinished(worker):
            warnings.warn(
                "The last loop was left early, and DataLoader workers go on with the next epoch, so the rest of that "
                "one is skipped. Call set_epoch() before each loop, or use stream.to_loader().",
                RecordKitWarning,
                stacklevel=2,
            )
        if not is_resumed:
            cursor.move_to(sent if next_epoch is None else cursor.start_of(next_epoch, sent.version))
        self._start, end = cursor.start, cursor.start.epoch if self._is_empty else _next_epoch(cursor)
        link.note_loop(worker, max(end, sent.epoch), is_resumed)
        return self._batches(worker, workers, sent)

    def state_dict(self) -> dict[str, Any]:
        return self._cursor.state_dict(self._start) | {"worker_steps": self._steps, "is_empty": self._is_empty}

    def _batches(self, worker: int, workers: int, sent: Position | None) -> Iterator[Any]:
        link, cursor = self._link, self._cursor
        if sent is None:
            cursor.move_to(sent := link.start_loop_in(worker, may_go_on=False) or cursor.start)
            self._start = sent
        skipped = cursor.skipped_records
        try:
            for batch in () if self._is_empty else share_of_loop(self._stream, worker + self._steps * workers, workers):
                link.refuse_move_from(sent)
                link.report(worker, cursor.start.epoch != self._start.epoch, cursor.skipped_records - skipped)
                skipped, self._steps = cursor.skipped_records, self._steps + 1
                yield converted(batch)  # Pinned memory cannot pass between processes.
            link.note_end(worker)
        except (CorruptionError, BadValueError) as error:
            # DataLoader makes a RuntimeError of any kind that it cannot build again from a message alone.
            raise RecordKitError(str(error)) from None


def _next_epoch(cursor: Cursor) -> int:
    """Return the epoch after the cursor's next loop."""
    return cursor.start.epoch + (cursor.epochs or 1) - cursor.start.epochs_done
