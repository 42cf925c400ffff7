"""Keeping the copies of a stream in DataLoader workers in step with the stream itself."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np
import torch

from recordkit.errors import RecordKitError, UsageError
from recordkit.stream.state import Position


class WorkerLink:
    """Shared memory through which DataLoader workers learn where a stream's cursor is. They are its `Followers`.

    Each position that is sent has a number. The workers note under which number they have read, and under which
    they have finished an epoch. They cannot move the stream on themselves, not knowing what the loop has received.
    """

    _SENT, _SIZE, _USED, _BEGUN, _FINISHED, _CHOSEN, _DONE_BEFORE, _IS_EMPTY, _BY_WORKER = range(9)
    _SKIPPED, _LOOPED_UNDER, _NEXT_EPOCH, _IS_UNFINISHED = range(4)
    _WORDS, _POSITION_BYTES = _BY_WORKER + 4 * 1024, 256 << 10

    def __init__(self) -> None:
        self._memory = torch.zeros(8 * self._WORDS + self._POSITION_BYTES, dtype=torch.uint8, device="cpu")
        self._number = 1
        self._map()
        self._words[self._SENT], self._words[self._CHOSEN] = 1, -1

    def __getstate__(self) -> tuple[Any, ...]:
        return self._memory, self._number

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._memory, self._number = state
        self._map()

    def send(self, start: Position) -> None:
        if torch.utils.data.get_worker_info():
            raise UsageError("A DataLoader worker holds only a copy of the stream. Move it from the main process.")
        message = pickle.dumps(start)
        self._position[: len(message)] = np.frombuffer(message, np.uint8)
        self._words[self._SIZE] = len(message)
        self._words[self._SENT] = self._number = self._number + 1

    def start_loop_in(self, worker: int, may_go_on: bool) -> Position | None:
        """Return where to start, or None if the cursor has not moved since this worker's copy of it was made."""
        self._reading = self._words[self._USED] = self._words[self._SENT]
        # Only one checks, because another may finish this very loop before the rest have begun it.
        if worker == 0 and not may_go_on:
            self.refuse_repeat()
            self._words[self._BEGUN] = self._reading
        return None if self._reading == self._number else self._sent()

    def next_epoch_in(self, worker: int) -> int | None:
        """Return the epoch after this worker's last loop, unless the cursor has moved since."""
        _, number, epoch, _ = self._by_worker[worker].tolist()
        return epoch if number == self._words[self._SENT] else None

    def is_unfinished(self, worker: int) -> bool:
        return bool(self._by_worker[worker, self._IS_UNFINISHED])

    def note_end(self, worker: int) -> None:
        self._by_worker[worker, self._IS_UNFINISHED] = 0

    def note_loop(self, worker: int | None, next_epoch: int, is_resumed: bool) -> None:
        """Note that a StatefulDataLoader has begun a loop that ends before that epoch."""
        if worker is not None:
            self._by_worker[worker, self._LOOPED_UNDER :] = self._words[self._SENT], next_epoch, not is_resumed
        if is_resumed or self._words[self._DONE_BEFORE]:
            self._words[self._DONE_BEFORE] = next_epoch

    def choose(self, epoch: int) -> int:
        """A StatefulDataLoader loads its state only in the first loop, when the user's count of epochs has begun at 0.

        So while that count catches up with the epochs that are done, the loops are empty.
        """
        words = self._words
        words[self._IS_EMPTY] = 0 <= words[self._CHOSEN] < epoch < words[self._DONE_BEFORE]
        words[self._CHOSEN] = epoch
        if not words[self._IS_EMPTY]:
            words[self._DONE_BEFORE] = 0
        return max(epoch, int(words[self._DONE_BEFORE]))

    def is_loop_empty(self) -> bool:
        return bool(self._words[self._IS_EMPTY])

    def refuse_move_from(self, start: Position) -> None:
        """Raise if the cursor has moved in mid-loop. Workers begin at different moments, so only some would follow."""
        if self._reading != self._words[self._SENT] and self._sent() != start:
            raise RecordKitError(
                "The stream was moved after DataLoader workers had begun this loop. "
                "Call set_epoch() and load_state_dict() before iter(loader)."
            )

    def report(self, worker: int, has_finished_epoch: bool, skipped: int) -> None:
        if has_finished_epoch:
            self._words[self._FINISHED] = self._reading
        if skipped:
            self._by_worker[worker, self._SKIPPED] += skipped

    def skipped_records(self) -> int:
        return int(self._by_worker[:, self._SKIPPED].sum())

    def are_in_use(self) -> bool:
        return self._words[self._USED] == self._words[self._SENT]

    def require_unused(self) -> None:
        if self.are_in_use():
            raise RecordKitError(
                "DataLoader workers read from copies of this stream, so its own state is stale. Call "
                "state_dict(steps=N) on the dataset from to_torch(), where the loop has received N batches."
            )

    def refuse_repeat(self) -> None:
        if self._words[self._BEGUN] == self._words[self._FINISHED] == self._words[self._SENT]:
            raise RecordKitError(
                "DataLoader workers have read this epoch already, and only moved their own copies of the stream. "
                "Call set_epoch(epoch) before every loop, or use stream.to_loader(), which needs no workers."
            )

    def _sent(self) -> Position:
        return pickle.loads(self._position[: self._words[self._SIZE]].tobytes())

    def _map(self) -> None:
        memory = self._memory.share_memory_().numpy()
        self._words, self._position = memory[: 8 * self._WORDS].view(np.int64), memory[8 * self._WORDS :]
        self._by_worker = self._words[self._BY_WORKER :].reshape(-1, 4)
