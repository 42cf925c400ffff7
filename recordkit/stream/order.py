"""The first stage: which record comes when. Saved states rely on it, so a change here needs a new `VERSION`.

A view's records come in endless passes, each in an order of its own. The epoch order interleaves its views in fixed
proportion, and epoch `e` is its places from `e * epoch_size` on. So a lone view makes one pass an epoch.
"""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recordkit.kernels.gather import ROW_BITS
from recordkit.kernels.order import derive_key, permuted, random_words, shuffle
from recordkit.stream.sizing import DEFAULT_WINDOW, fits_one_window, window_counts
from recordkit.tensor.offsets import join_ranges, offsets_from_lengths
from recordkit.views.base import View
from recordkit.views.reading import is_worth_loading, references_to

Range = tuple[int, int]
"""The places in an order from a start up to a stop."""

VERSION = 2
"""The latest version of the arithmetic here, in `sizing` and in `plan`, and of the state that records it."""

_LONGEST_SEGMENT = 1 << 18  # This bounds the arrays that are made for a window of tiny records.
_LEAST_SAVING = 4  # A global shuffle loads a view only where picking would be this many times the work.


@dataclass(frozen=True)
class Ordering:
    """The settings that, with the data, decide the epoch order."""

    shuffle: bool
    seed: int
    window: int | None
    """None shuffles all the records together."""
    weights: tuple[int, ...]
    epoch_size: int


class Window(NamedTuple):
    """Chunks of one view that are shuffled together. They hold the view's places from `start` up to `stop`."""

    chunks: np.ndarray
    start: int
    stop: int | float
    """This is infinite for a view's only window, which then serves every pass."""
    number: int
    is_held: bool = True
    """Whether its chunks are loaded. A loop that wants few of their records picks those instead, in the same order."""


class Passes:
    """The order of one view's records, pass after pass. Without a `key` each pass is in stored order."""

    def __init__(self, view: View, key: int | None, windows: int) -> None:
        self.view, self._key, self._windows = view, key, windows
        self._chunks = np.flatnonzero(view.counts)
        self.mean_window_bytes = int(view.sizes[self._chunks].sum()) // windows
        self._latest: tuple[int, np.ndarray, np.ndarray, np.ndarray] | None = None

    def window_at(self, place: int) -> Window:
        if self._windows == 1:
            return Window(self._chunks, 0, math.inf, 0)
        turn, at = divmod(place, len(self.view))
        if (assigned := self._latest) is None or assigned[0] != turn:
            assigned = self._latest = (turn, *self._assign_chunks(turn))
        _, chunks, chunk_bounds, bounds = assigned
        number = int(bounds.searchsorted(at, "right")) - 1
        start, stop = (place - at + int(bound) for bound in bounds[number : number + 2])
        return Window(chunks[chunk_bounds[number] : chunk_bounds[number + 1]], start, stop, number)

    def arrange(self, window: Window, values: np.ndarray, start: int, stop: int) -> np.ndarray:
        """Given an int64 for each of the window's records in stored order, return those of these places.

        `values` is overwritten, because a window of tiny records has too many of them to keep a copy.
        """
        parts = []
        while start < stop:
            turn, at = divmod(start, len(self.view))
            at -= window.start % len(self.view)
            ordered = values
            if self._key is not None:
                is_needed_again = at + stop - start > len(values)
                ordered = values.copy() if is_needed_again else values
                shuffle(ordered, derive_key(self._key, turn, window.number + 1))
            parts.append(ordered[at : at + stop - start])
            start += len(parts[-1])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def arrange_by_number(self, window: Window, start: int, stop: int) -> np.ndarray:
        """Return the number, in the view, of the record at each of these places in a window."""
        numbers = join_ranges(self.view.starts[window.chunks], self.view.counts[window.chunks])
        return self.arrange(window, numbers, start, stop)

    def is_worth_holding(self, window: Window, wanted: float, views: int) -> bool:
        """Return whether to load a window for so many of its records, in a mix of so many views."""
        return is_worth_loading(self.view, len(window.chunks), wanted)

    def last_arranged(self, window: Window, stop: int) -> int:
        """Return how far to arrange a window's records at once, when those up to `stop` are needed.

        It is the rest of the pass, since a mix comes back for more whenever another view moves on.
        """
        return int(min(window.stop, stop + -stop % len(self.view)))

    def _assign_chunks(self, turn: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return one pass's chunks sorted by window, and where each window starts among them and among the records."""
        count, windows = len(self._chunks), self._windows
        if self._key is None:
            bytes_before = offsets_from_lengths(self.view.sizes[self._chunks])
            homes = bytes_before[:-1] // -(-bytes_before[-1] // windows)
        else:
            # Neighbouring chunks go to different windows, so that every window samples the whole of sorted data.
            runs = -(-count // windows)
            words = random_words(derive_key(self._key, turn, 0), runs * windows)
            homes = words.reshape(runs, windows).argsort(axis=1, kind="stable").reshape(-1)[:count]
        chunks = self._chunks[homes.argsort(kind="stable")]
        chunk_bounds = offsets_from_lengths(np.bincount(homes, minlength=windows))
        return chunks, chunk_bounds, offsets_from_lengths(self.view.counts[chunks])[chunk_bounds]


class GlobalPasses(Passes):
    """Each pass is a permutation of all the view's records, in which any place can be worked out alone."""

    _key: int

    def __init__(self, view: View, key: int) -> None:
        super().__init__(view, key, windows=1)

    def arrange(self, window: Window, values: np.ndarray, start: int, stop: int) -> np.ndarray:
        return values[self.arrange_by_number(window, start, stop)]

    def arrange_by_number(self, window: Window, start: int, stop: int) -> np.ndarray:
        return permuted(len(self.view), self._key, start, stop)

    def is_worth_holding(self, window: Window, wanted: float, views: int) -> bool:
        return fits_one_window(self.view, views) and super().is_worth_holding(window, wanted / _LEAST_SAVING, views)

    def last_arranged(self, window: Window, stop: int) -> int:
        return super().last_arranged(window, stop) if window.is_held else stop


class EpochOrder:
    """The order of all epochs end to end. Each view takes its share of the places that those before it leave."""

    def __init__(self, views: Sequence[View], ordering: Ordering, version: int = VERSION) -> None:
        self.views, self.ordering = views, ordering
        keys = [derive_key(ordering.seed, number) for number in range(len(views))]
        if ordering.shuffle and ordering.window is None:
            self.passes: list[Passes] = list(map(GlobalPasses, views, keys))
            is_as_in_1 = False
        else:
            windows = functools.partial(window_counts, views, ordering.weights, ordering.window or DEFAULT_WINDOW)
            counts = windows(version if ordering.shuffle else VERSION)  # The stored order is the same in any windows.
            self.passes = [
                Passes(view, key if ordering.shuffle else None, count)
                for view, key, count in zip(views, keys, counts, strict=True)
            ]
            is_as_in_1 = ordering.window is not None and (not ordering.shuffle or counts == windows(1))
        self.version = 1 if is_as_in_1 else version
        """The earliest version that gives this order, so that earlier releases can read its states."""
        self.firsts = offsets_from_lengths([len(view) for view in views])
        """With the views laid end to end, this is the number of each one's first record."""
        self._shares = [(weight, sum(ordering.weights[number:])) for number, weight in enumerate(ordering.weights)]

    def in_epoch(self, epoch: int, ranges: Sequence[Range]) -> list[Range]:
        """Turn ranges that are counted from the start of an epoch into ranges of this order."""
        origin = epoch * self.ordering.epoch_size
        return [(origin + start, origin + stop) for start, stop in ranges]

    def counts_before(self, place: int) -> list[int]:
        """Return how many records each view has given before a place, which is the place that it has reached itself."""
        counts = []
        for weight, total in self._shares:
            counts.append((place * weight + total // 2) // total)
            place -= counts[-1]
        return counts

    def furthest(self, start: int, stop: int, limits: dict[int, float]) -> int:
        """Return the last place up to `stop` before which no view has passed its limit."""

        def passes_a_limit(place: int) -> bool:
            counts = self.counts_before(place)
            return any(counts[view] > limit for view, limit in limits.items())

        return start + bisect.bisect_left(range(start + 1, stop + 1), True, key=passes_a_limit)

    def interleave(self, start: int, parts: Sequence[np.ndarray]) -> np.ndarray:
        """Merge each view's values for the places from `start` on into one array, in the epoch order."""
        counts = self.counts_before(start)
        merged, place = parts[-1], counts[-1]
        for number in reversed(range(len(parts) - 1)):
            (weight, total), part = self._shares[number], parts[number]
            place += counts[number]
            # This inverts counts_before(). The large numbers cancel here, in Python, where they cannot overflow.
            first = (counts[number] + 1) * total - total // 2 - place * weight - 1
            is_mine = np.zeros(len(merged) + len(part), bool)
            is_mine[mine := (first + total * np.arange(len(part))) // weight] = True
            others, merged = merged, np.empty(len(is_mine), part.dtype)
            merged[mine], merged[np.flatnonzero(~is_mine)] = part, others
        return merged


class Segment(NamedTuple):
    """Consecutive records of the epoch order, among which no view leaves its window.

    One with no records comes before each, so that its windows are being loaded while its records are shuffled.
    """

    windows: dict[int, tuple[Window, Window | None]]
    """By view, the window that holds its records here, and the one that will be needed after it, if any."""
    references: np.ndarray
    """A record in a held window has a (chunk, row) reference, with the chunks counted through those windows.
    Any other has `~number`, which is negative, with the records counted through the views."""


class Walk:
    """One loop's way through the epoch order. It only moves forward, and shuffles each window once.

    The loop reads one record in `every` of those that it walks past, as other processes take the other batches.
    """

    def __init__(self, order: EpochOrder, every: int, may_hold: bool) -> None:
        self.order, self._every, self._may_hold = order, every, may_hold
        self._windows: dict[int, tuple[Window, Window | None]] = {}
        self._arranged: dict[int, tuple[int, np.ndarray]] = {}

    def segments(
        self, ranges: Sequence[Range], later: Callable[[], Sequence[Range]], stops: np.ndarray | None = None
    ) -> Iterator[Segment]:
        """Yield the records of these ranges. `later` returns the ranges that follow, once the last window is near.

        Segments end where a view leaves its window, and at the ascending `stops` or else at some convenient length.
        """
        order = self.order
        for start, stop in ranges:
            while start < stop:
                firsts, lasts = order.counts_before(start), order.counts_before(stop)
                needed = [view for view, first in enumerate(firsts) if first < lasts[view]]
                limits = {view: self._enter(view, firsts[view], ranges, later).stop for view in needed}
                end = start + _LONGEST_SEGMENT if stops is None else int(stops[stops.searchsorted(start, "right")])
                end = order.furthest(start, min(stop, end), limits)
                yield Segment({view: self._windows[view] for view in needed}, np.empty(0, np.int64))
                windows, parts, chunks = {}, [np.empty(0, np.int64)] * len(firsts), 0
                for view, (first, last) in enumerate(zip(firsts, order.counts_before(end), strict=True)):
                    if first < last:
                        window, _ = windows[view] = self._windows[view]
                        arranged = self._arrange(view, first, last)
                        if window.is_held:
                            parts[view], chunks = arranged + (chunks << ROW_BITS), chunks + len(window.chunks)
                        else:
                            parts[view] = ~(arranged + order.firsts[view])
                yield Segment(windows, order.interleave(start, parts))
                start = end

    def _enter(self, view: int, place: int, ranges: Sequence[Range], later: Callable[[], Sequence[Range]]) -> Window:
        """Return the view's window at that place. On reaching a new one, also find the next that will be read."""
        if view not in self._windows or place >= self._windows[view][0].stop:
            window, following = self.order.passes[view].window_at(place), None
            foreseen = self._windows[view][1] if view in self._windows else None
            is_foreseen = foreseen and foreseen.start == window.start
            window = foreseen if foreseen and is_foreseen else self._weighed(view, window, ranges, later)
            if isinstance(window.stop, int):
                following = self._first_from(view, window.stop, ranges) or self._first_from(view, window.stop, later())
            self._windows[view] = window, following and self._weighed(view, following, ranges, later)
        return self._windows[view][0]

    def _weighed(
        self, view: int, window: Window, ranges: Sequence[Range], later: Callable[[], Sequence[Range]]
    ) -> Window:
        """Return the window, held only if the loop wants enough of its records."""
        if not self._may_hold:
            return window._replace(is_held=False)
        order, passes = self.order, self.order.passes[view]

        def places_in(ranges: Sequence[Range]) -> float:
            spans = ((order.counts_before(start)[view], order.counts_before(stop)[view]) for start, stop in ranges)
            return sum(max(min(last, window.stop) - max(first, window.start), 0) for first, last in spans)

        def is_enough(places: float) -> bool:
            return passes.is_worth_holding(window, places / self._every, len(order.views))

        wanted = places_in(ranges)
        # The next epoch is not planned sooner than it must be.
        if not is_enough(wanted) and wanted < window.stop - window.start and (following := later()):
            # A window of a mix may last for many epochs, of which the loop is taken to read as much as of the next.
            share = sum(stop - start for start, stop in following) / order.ordering.epoch_size
            reached = max(order.counts_before(following[-1][1])[view], window.start)
            wanted += places_in(following) + share * min(max(window.stop - reached, 0), len(passes.view))
        return window._replace(is_held=is_enough(wanted))

    def _first_from(self, view: int, place: int, ranges: Sequence[Range]) -> Window | None:
        """Return the first window that these ranges need of the view, from one of its own places on."""
        for start, stop in ranges:
            first = max(self.order.counts_before(start)[view], place)
            if first < self.order.counts_before(stop)[view]:
                return self.order.passes[view].window_at(first)
        return None

    def _arrange(self, view: int, start: int, stop: int) -> np.ndarray:
        """Return the view's records from `start` to `stop`: as references within a held window, or else as numbers."""
        if view not in self._arranged or stop > self._arranged[view][0] + len(self._arranged[view][1]):
            self._arranged.pop(view, None)  # The old references are freed before the new ones are made.
            passes, window = self.order.passes[view], self._windows[view][0]
            end = passes.last_arranged(window, stop)
            if window.is_held:
                arranged = passes.arrange(window, references_to(passes.view, window.chunks), start, end)
            else:
                arranged = passes.arrange_by_number(window, start, end)
            self._arranged[view] = start, arranged
        first, arranged = self._arranged[view]
        return arranged[start - first : stop - first]
