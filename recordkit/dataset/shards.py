"""A folder of shards, and the manifest that says that it is whole."""

from __future__ import annotations

import glob
import itertools
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from recordkit.errors import CorruptionError, RecordKitError, StorageError
from recordkit.kernels.checksum import crc32c
from recordkit.storage import Storage, base_name, join
from recordkit.storage.files import InputFile
from recordkit.storage.paths import is_web
from recordkit.tensor.schema import Schema, field_from_json, field_to_json

MANIFEST = "recordkit-manifest.json"
UNFINISHED = "recordkit-unfinished.json"
"""Lies in a folder from before its first shard until after its manifest."""
VERSION = 1

# A shard is known by its name, so that a folder that has lost its manifest is not taken for loose files.
_SHARD = re.compile(r"part-(?P<number>\d{5,})(?:-\d{5,})?\.shard(?P<generation>\d*)\.\w+")
_SIDE_FILE = re.compile(
    r"\..*|_[^.]*|.*\.(?:idx|index|lst|md|crc|md5|sha256)|(?:readme|licen[cs]e)(?:\.txt|\.rst)?|property"
    r"|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)
_NOT_RECORDIO = re.compile(r".*\.(?:json|txt|ya?ml|log)", re.I)
_SEAL = re.compile(rb',\n "crc32c": "([0-9a-f]{8})"\n}\n\Z')


class Listing(NamedTuple):
    """The files of a dataset. The rest is known only from a manifest."""

    paths: list[str]
    schema: Schema | None = None
    metadata: dict[str, Any] | None = None
    fingerprints: list[bytes] | None = None
    unlisted: Sequence[str] = ()
    """These other files of the folder may hold records. The shards of an unfinished run are not among them."""
    before_appends: Sequence[Sequence[str]] = ()
    """For each append, oldest first, these few globs or paths open exactly the shards from before it, in order."""


class Shard(NamedTuple):
    name: str
    records: int
    size: int
    fingerprint: bytes


class Manifest(NamedTuple):
    shards: Sequence[Shard]
    schema: Schema | None
    """None for a dialect that stores no schema."""
    metadata: dict[str, Any]
    appends: Sequence[int] = ()
    """For each append, oldest first, the folder had this many shards before it."""


def list_folder(storage: Storage, folder: str) -> Listing:
    """The shards that the folder's manifest lists or, in a folder that never had one, the data files."""
    if is_web(folder) and storage.exists(join(folder, MANIFEST)):  # a web server lists nothing
        return _listing(folder, read_manifest(storage, folder), [])
    paths = {base_name(path): path for path in storage.list(folder)}
    if MANIFEST not in paths:
        _refuse_unfinished(folder, list(paths))
        return Listing([path for name, path in paths.items() if _may_be_recordio(name)])
    manifest = read_manifest(storage, folder)
    if any(shard.name not in paths for shard in manifest.shards):  # An append may have ended since the listing.
        paths = {base_name(path): path for path in storage.list(folder)}
    if missing := [shard.name for shard in manifest.shards if shard.name not in paths]:
        others = f", and so are {len(missing) - 1:,} more" if len(missing) > 1 else ""
        raise StorageError(
            f"{folder}: the shard {missing[0]} is missing{others}. "
            f"Copy the folder again, or read what is left as {join(folder, 'part-*')!r}."
        )
    return _listing(folder, manifest, list(paths))


def _listing(folder: str, manifest: Manifest, present: Sequence[str]) -> Listing:
    shards, schema, metadata, appends = manifest
    names = [shard.name for shard in shards]
    listed, is_unfinished = set(names), UNFINISHED in present
    others = [name for name in present if name not in listed and _may_be_recordio(name)]
    unlisted = [join(folder, name) for name in others if not (is_unfinished and generation_of(name))]
    by_ending = _by_ending(present)
    parts = [_globs(folder, names[start:stop], by_ending) for start, stop in itertools.pairwise([0, *appends])]
    paths, fingerprints = [join(folder, name) for name in names], [shard.fingerprint for shard in shards]
    return Listing(paths, schema, metadata, fingerprints, unlisted, list(itertools.accumulate(parts)))


def _by_ending(names: Iterable[str]) -> dict[str, list[str]]:
    """Group names by the glob that matches their generation of shards, such as `part-*.shard2.rio`."""
    groups: dict[str, list[str]] = {}
    for name in names:
        if name.startswith("part-") and ".shard" in name:
            groups.setdefault(f"part-*{name[name.rindex('.shard') :]}", []).append(name)
    return groups


def _globs(folder: str, names: Sequence[str], present: dict[str, list[str]]) -> list[str]:
    """Return a glob for these shards, or their paths if it would match others or the folder cannot be listed."""
    pattern = next(iter(_by_ending(names)))
    if present.get(pattern) == names:
        return [join(glob.escape(folder), pattern)]
    return [join(folder, name) for name in names]


def _may_be_recordio(name: str) -> bool:
    return is_data(name) and not _NOT_RECORDIO.fullmatch(name)


def _refuse_unfinished(folder: str, names: Sequence[str]) -> None:
    """Given what is in a folder that has no manifest, raise if it should have one."""
    if UNFINISHED in names:
        raise RecordKitError(
            f"{folder} is unfinished: its conversion is still running, or was stopped. Run it again to finish it."
        )
    if any(generation_of(name) for name in names):
        raise RecordKitError(
            f"{folder} holds shards but no {MANIFEST}, so it may be incomplete. "
            f"Copy the folder again, or read what is there as {join(folder, 'part-*')!r}."
        )


def is_own(name: str) -> bool:
    """Whether a file is a shard, a manifest, or the mark of an unfinished folder."""
    return name in (MANIFEST, UNFINISHED) or generation_of(name) is not None


def is_data(name: str) -> bool:
    """Whether a file in a folder may hold records, unlike `.DS_Store`, `_SUCCESS` or `train.idx`."""
    return not _SIDE_FILE.fullmatch(name)


def shard_name(numbers: Sequence[int], generation: int, extension: str) -> str:
    """Each overwrite or append takes another generation, so that the old shards stay until the new are whole.

    >>> shard_name([7], 1, ".rio"), shard_name([3, 0], 2, ".rio")
    ('part-00007.shard.rio', 'part-00003-00000.shard2.rio')
    """
    return f"part-{'-'.join(f'{n:05}' for n in numbers)}.shard{generation if generation > 1 else ''}{extension}"


def generation_of(name: str) -> int | None:
    """None if the name is not that of a shard."""
    match = _SHARD.fullmatch(name)
    return int(match["generation"] or 1) if match else None


def next_number(shards: Sequence[Shard]) -> int:
    """Return the number from which appended shards go on, so that `part-*` has all the shards in their order."""
    return max((int(match["number"]) + 1 for shard in shards if (match := _SHARD.fullmatch(shard.name))), default=0)


def write_manifest(storage: Storage, folder: str, manifest: Manifest) -> None:
    """Replace the folder's manifest in one step, which makes these shards the dataset."""
    content: dict[str, Any] = {
        "version": VERSION,
        "schema": None if manifest.schema is None else [field_to_json(field) for field in manifest.schema.fields],
        "metadata": manifest.metadata,
        "shards": [shard._asdict() | {"fingerprint": shard.fingerprint.hex()} for shard in manifest.shards],
    }
    if manifest.appends:
        content["appends"] = [{"shards_before": count} for count in manifest.appends]
    body = json.dumps(content, indent=1).encode().removesuffix(b"\n}")
    with storage.create(join(folder, MANIFEST), overwrite=True) as output:
        output.write(body + b',\n "crc32c": "%08x"\n}\n' % crc32c(body))


def read_manifest(storage: Storage, folder: str) -> Manifest:
    file = storage.open(join(folder, MANIFEST))
    try:
        return _parse_manifest(file, folder)
    except CorruptionError:
        return _parse_manifest(file.afresh(), folder)  # It may have been spoiled on its way here.


def _parse_manifest(file: InputFile, folder: str) -> Manifest:
    text = file.read(0, file.size).replace(b"\r\n", b"\n")  # as git may check it out on Windows
    try:
        seal = _SEAL.search(text)
        if not seal or int(seal[1], 16) != crc32c(text[: seal.start()]):
            raise ValueError("it fails its checksum")
        content = json.loads(text)
        if content["version"] > VERSION:
            raise RecordKitError(
                f"{file.name} is a manifest of version {content['version']}, and this recordkit reads up to version "
                f"{VERSION}. Upgrade recordkit."
            )
        shards = [
            Shard(str(shard["name"]), int(shard["records"]), int(shard["size"]), bytes.fromhex(shard["fingerprint"]))
            for shard in content["shards"]
        ]
        if not all(generation_of(shard.name) for shard in shards):
            raise ValueError("it lists a file that is no shard")
        schema = None if content["schema"] is None else Schema(map(field_from_json, content["schema"]))
        appends = tuple(int(append["shards_before"]) for append in content.get("appends", ()))
        if appends and any(start >= stop for start, stop in itertools.pairwise([0, *appends, len(shards)])):
            raise ValueError("its appends do not match its shards")
        return Manifest(shards, schema, dict(content["metadata"]), appends)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        remedy = f"Copy it again, or read the shards without it as {join(folder, 'part-*')!r}."
        raise CorruptionError(file.name, 0, f"the manifest cannot be trusted ({error})", remedy) from None
