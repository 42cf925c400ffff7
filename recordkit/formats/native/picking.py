"""Chosen records are read from their pages here, and so is all that is intact in a damaged chunk."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from recordkit.errors import BadValueError
from recordkit.formats.base import CHUNK_BYTES, Damage
from recordkit.formats.native.decoding import FAULTS, ChunkDecoder, ChunkLocation, loss
from recordkit.formats.native.file import NativeFile
from recordkit.formats.native.frames import FRAME_SIZE
from recordkit.formats.picking import LoadedChunks, Picked, Trim, one_batch, picked_in_parts
from recordkit.kernels.gather import ROW_BITS
from recordkit.kernels.pick import LOCATION, NOTES_PER_FIELD, Fault, Picker
from recordkit.kernels.unpack import BAD_COUNTS, LACKS_COLUMN
from recordkit.storage.files import ByteRange, InputFile
from recordkit.tensor.batch import Batch
from recordkit.tensor.buffers import batches_of, buffers_of, layout_of
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import Schema
from recordkit.tensor.values.conform import conform, needed_fields
from recordkit.threads import REMOTE_THREADS, ordered_map

_MOST_NOTES_BYTES = 16 << 20
# A chunk's lengths mostly lie this near its table, and fetching them along with it saves a round trip.
_LEAD_BYTES_PER_RECORD, _MOST_LEAD_BYTES = 12, 8 << 10


class PagePicker:
    """Picks records, in `schema`, from files with equal columns and schemas, whose numbers start at `firsts`."""

    def __init__(self, files: Sequence[NativeFile], firsts: Sequence[int], schema: Schema) -> None:
        self._files, self._firsts, self._schema = [file.file for file in files], firsts, schema
        self._chunks = _locations(files, firsts)
        self._decoder = ChunkDecoder(files[0].columns, schema)
        self._stored = schema if (needed := needed_fields(files[0].schema, schema)) == schema else needed
        self._kernel = self._kernel_for(self._stored)
        self._other_kernel = functools.lru_cache(maxsize=8)(self._kernel_for)
        self._most_records = max(_MOST_NOTES_BYTES // (NOTES_PER_FIELD * max(len(self._stored), 1)), 1)

    def pick(self, numbers: np.ndarray, cuts: np.ndarray) -> Picked:
        if len(numbers) <= self._most_records:
            return self._pick(self._stored, numbers, cuts)
        calls = np.empty_like(numbers)
        calls[numbers.argsort()] = np.arange(len(numbers)) // self._most_records
        return picked_in_parts(self._schema, calls, numbers, cuts, lambda _, *part: self._pick(self._stored, *part))

    def pick_pieces(self, numbers: np.ndarray, cuts: np.ndarray, trim: Trim) -> list[Batch] | None:
        """Read only the pages of some pieces. Return None if anything is in the way, which `pick` can deal with."""
        return self._pieces(numbers, cuts, trim, _MergingFetcher(self._files, self._chunks))

    def spare_pieces(self, numbers: np.ndarray, cuts: np.ndarray, trim: Trim, picked: Picked) -> Picked:
        """Improve on pieces that were cut from whole records: damage to a record spares its pieces on other pages."""
        fetcher = _MergingFetcher(self._files, self._chunks)  # All the tries share it, so each page is fetched once.

        def is_intact(at: int) -> bool:
            return self._pieces(own := numbers[[at]], one_batch(own), trim.at([at]), fetcher) is not None

        lost = {at: error for at, error in picked.lost.items() if not is_intact(at)}
        if len(lost) == len(picked.lost):
            return picked
        kept = np.delete(np.arange(len(numbers)), list(lost))
        batches = self._pieces(numbers[kept], kept.searchsorted(cuts), trim.at(kept), fetcher)
        return picked if batches is None else Picked(batches, lost)

    def lengths(self, numbers: np.ndarray, field: Schema) -> np.ndarray | None:
        """Measure one field in some ascending records. Return None if it is damaged or stored in another form."""
        return self._other_kernel(field).lengths(numbers, _MergingFetcher(self._files, self._chunks))

    def _pieces(
        self, numbers: np.ndarray, cuts: np.ndarray, trim: Trim, fetcher: _MergingFetcher
    ) -> list[Batch] | None:
        schema = self._schema
        is_cut = [name in trim.names for name in schema]
        is_plain = self._stored is schema and all(schema[name].depth == 1 for name in trim.names if name in schema)
        if not is_plain or len(numbers) > self._most_records:
            return None
        gathered, faults = self._kernel.pick(numbers, cuts, fetcher, (is_cut, trim.starts, trim.stops))
        return None if faults else batches_of(schema, gathered, (cuts[1:] - cuts[:-1]).tolist())

    def _pick(self, stored: Schema, numbers: np.ndarray, cuts: np.ndarray) -> Picked:
        """Pick from chunks that are expected to hold the fields of `stored`, and deal with those that do not."""
        kernel = self._kernel if stored is self._stored else self._other_kernel(stored)
        gathered, faults = kernel.pick(numbers, cuts, _MergingFetcher(self._files, self._chunks))
        if not faults:
            batches = batches_of(stored, gathered, (cuts[1:] - cuts[:-1]).tolist())
            if stored is not self._schema:
                batches = [self._conformed(batch, numbers[cut:]) for batch, cut in zip(batches, cuts, strict=False)]
            return Picked(batches, {})
        # The way to a chunk's records is through other fields, or else through a rescue of the chunk with that number.
        ways: dict[Schema | int, int] = {stored: 0}
        owners = np.zeros(len(self._chunks), np.int64)
        for fault in faults:
            older = _older_fields(self._decoder, stored, fault)
            owners[fault.chunk] = ways.setdefault(fault.chunk if older is None else older, len(ways))
        listed = list(ways)

        def pick(owner: int, numbers: np.ndarray, cuts: np.ndarray) -> Picked:
            way = listed[owner]
            return self._pick(way, numbers, cuts) if isinstance(way, Schema) else self._rescue(way, numbers, cuts)

        return picked_in_parts(self._schema, owners[self._chunks_of(numbers)], numbers, cuts, pick)

    def _rescue(self, chunk: int, numbers: np.ndarray, cuts: np.ndarray) -> Picked:
        first, number, offset, head_size, body_size, records, checksum, data_size = self._chunks.item(chunk)
        file, first_record = self._files[number], first - self._firsts[number]
        at = ChunkLocation(offset, head_size, body_size, records, checksum, first_record, data_size)
        parts = rescued(file, at, self._decoder)
        starts = offsets_from_lengths([len(part) if isinstance(part, Batch) else part.records or 0 for part in parts])
        slots = starts.searchsorted(numbers - first, "right") - 1
        loaded = [
            buffers_of(part)
            if isinstance(part, Batch)
            else loss(file, part.offset, part.cause, part.first_record or 0, part.records or 0)
            for part in parts
        ]
        return LoadedChunks(self._schema, loaded).pick(slots << ROW_BITS | numbers - first - starts[slots], cuts)

    def _conformed(self, batch: Batch, numbers: np.ndarray) -> Batch:
        try:
            return conform(batch, self._schema)
        except BadValueError as error:
            file = self._chunks["file"][self._chunks_of(numbers[error.row])]
            raise error.at(
                lambda row: f"{self._files[file].name}, record {numbers[row] - self._firsts[file]}"
            ) from None

    def _chunks_of(self, numbers: np.ndarray) -> np.ndarray:
        return self._chunks["first"].searchsorted(numbers, "right") - 1

    def _kernel_for(self, stored: Schema) -> Picker:
        local = [file.local for file in self._files]
        return Picker(self._decoder.unpacker_for(stored), layout_of(stored), self._chunks, local)


def rescued(file: InputFile, chunk: ChunkLocation, decoder: ChunkDecoder) -> list[Batch | Damage]:
    """Read a damaged chunk again, past any cache, and return its intact and its lost runs of records in order."""
    offset, head_size, body_size, records, checksum, first, data_size = chunk
    location = np.array([(0, 0, offset, head_size, body_size, records, checksum, data_size)], LOCATION)
    fetcher, stored = _MergingFetcher([file.afresh()], location), decoder.wanted
    whole = Fault(BAD_COUNTS, 0, 0, records - 1, offset, FRAME_SIZE + head_size + body_size)
    # No writer puts more records in a chunk. A list of all that it claims could take gigabytes, so only one is tried.
    rows = np.arange(records if records <= CHUNK_BYTES else 1)
    found: list[Fault] = []
    while True:
        picker = Picker(decoder.unpacker_for(stored), layout_of(stored), location, [None])
        gathered, faults = picker.pick(rows, one_batch(rows), fetcher)
        if faults and (older := _older_fields(decoder, stored, faults[0])) is not None:
            stored = older
            continue
        if records > CHUNK_BYTES:
            found, rows = [whole._replace(code=(faults or [whole])[0].code)], rows[:0]
            break
        if not faults:
            break
        found += faults
        rows = np.setdiff1d(rows, np.concatenate([np.arange(fault.first, fault.last + 1) for fault in faults]))
    try:
        batch = conform(batches_of(stored, gathered, [len(rows)])[0], decoder.wanted) if len(rows) else None
    except BadValueError as error:
        raise error.at(lambda row: f"{file.name}, record {first + rows[row]}") from None

    parts: list[Batch | Damage] = []
    done = 0
    for fault in _merged(found):
        if batch is not None and done < (stop := int(rows.searchsorted(fault.first))):
            parts.append(batch[done:stop])
            done = stop
        lost = fault.last + 1 - fault.first
        unit, place = ("chunk", whole) if lost == records else ("page", fault)
        cause = f"a {unit} {FAULTS[fault.code]}"
        parts.append(Damage(file.name, place.offset, place.size, cause, first + fault.first, lost))
    return [*parts, batch[done:]] if batch is not None and done < len(rows) else parts


def _older_fields(decoder: ChunkDecoder, tried: Schema, fault: Fault) -> Schema | None:
    """Return the fields to try instead, if the only fault of a chunk may be that the schema grew after it."""
    older = decoder.older(fault.table) if fault.code == LACKS_COLUMN else None
    return older[0] if older and older[0] != tried else None


def _merged(faults: list[Fault]) -> Iterator[Fault]:
    """Yield one fault for each run of lost records, with all the bytes from its first damaged page to its last."""
    run = None
    for fault in sorted(faults, key=lambda fault: fault.first):
        if run and fault.first <= run.last + 1:
            start, stop = min(run.offset, fault.offset), max(run.offset + run.size, fault.offset + fault.size)
            fault = run._replace(last=max(run.last, fault.last), offset=start, size=stop - start)
        elif run:
            yield run
        run = fault
    if run:
        yield run


def _locations(files: Sequence[NativeFile], firsts: Sequence[int]) -> np.ndarray:
    bounds = offsets_from_lengths([len(file.chunks) for file in files])
    locations = np.empty(bounds[-1], LOCATION)
    for number, (file, first) in enumerate(zip(files, firsts, strict=True)):
        own = locations[bounds[number] : bounds[number + 1]]
        for name in file.chunks.dtype.names or ():
            own[name] = file.chunks[name]
        own["first"], own["file"] = first + offsets_from_lengths(file.records)[:-1], number
    locations.flags.writeable = False  # The kernels share it, and check it only once.
    return locations


class _MergingFetcher:
    """Gets the ranges that a Picker wants with one call to each file, which merges neighbours into one request."""

    def __init__(self, files: Sequence[InputFile], chunks: np.ndarray) -> None:
        self._files, self._chunks = files, chunks
        self._wanted: dict[int, list[tuple[int, ByteRange]]] = {}
        self._fetched: dict[int, list[tuple[int, np.ndarray]]] = {}

    def get(self, chunk: int, offset: int, size: int) -> np.ndarray | None:
        for start, data in self._fetched.get(chunk, ()):
            if start <= offset and offset + size <= start + len(data):
                return data[offset - start : offset - start + size]
        _, file, start, head_size, body_size, records, *_ = self._chunks.item(chunk)
        if offset == start:
            size = FRAME_SIZE + head_size + min(records * _LEAD_BYTES_PER_RECORD, _MOST_LEAD_BYTES, body_size)
        self._wanted.setdefault(file, []).append((chunk, (offset, size)))
        return None

    def fetch(self) -> None:
        wanted, self._wanted = self._wanted, {}

        def read(file: int) -> list[np.ndarray]:
            return self._files[file].read_ranges([span for _, span in wanted[file]])

        blocks = ordered_map(read, wanted, REMOTE_THREADS) if len(wanted) > 1 else map(read, wanted)
        for ranges, arrays in zip(wanted.values(), blocks, strict=True):
            for (chunk, (offset, _)), data in zip(ranges, arrays, strict=True):
                self._fetched.setdefault(chunk, []).append((offset, data))
