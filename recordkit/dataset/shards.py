"""A folder of shards, and the manifest that says that it is whole."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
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
_SHARD = re.compile(r"part-\d{5,}(?:-\d{5,})?\.shard(\d*)\.\w+")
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


def list_folder(storage: Storage, folder: str) -> Listing:
    """The shards that the folder's manifest lists or, in a folder that never had one, the data files."""
    if is_web(folder) and storage.exists(join(folder, MANIFEST)):  # a web server lists nothing
        return _listing(folder, read_manifest(storage, folder))
    paths = {base_name(path): path for path in storage.list(folder)}
    if MANIFEST not in paths:
        _refuse_unfinished(folder, list(paths))
        return Listing([path for name, path in paths.items() if is_data(name) and not _NOT_RECORDIO.fullmatch(name)])
    manifest = read_manifest(storage, folder)
    if missing := [shard.name for shard in manifest.shards if shard.name not in paths]:
        others = f", and so are {len(missing) - 1:,} more" if len(missing) > 1 else ""
        raise StorageError(
            f"{folder}: the shard {missing[0]} is missing{others}. "
            f"Copy the folder again, or read what is left as {join(folder, 'part-*')!r}."
        )
    return _listing(folder, manifest)


def _listing(folder: str, manifest: Manifest) -> Listing:
    shards, schema, metadata = manifest
    paths = [join(folder, shard.name) for shard in shards]
    return Listing(paths, schema, metadata, [shard.fingerprint for shard in shards])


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
    """Each overwriting of a folder takes another generation, so that the old shards stay until the new are whole.

    >>> shard_name([7], 1, ".rio"), shard_name([3, 0], 2, ".rio")
    ('part-00007.shard.rio', 'part-00003-00000.shard2.rio')
    """
    return f"part-{'-'.join(f'{n:05}' for n in numbers)}.shard{generation if generation > 1 else ''}{extension}"


def generation_of(name: str) -> int | None:
    """None if the name is not that of a shard."""
    match = _SHARD.fullmatch(name)
    return int(match[1] or 1) if match else None


def write_manifest(storage: Storage, folder: str, manifest: Manifest) -> None:
    """Replace the folder's manifest in one step, which makes these shards the dataset."""
    content = {
        "version": VERSION,
        "schema": None if manifest.schema is None else [field_to_json(field) for field in manifest.schema.fields],
        "metadata": manifest.metadata,
        "shards": [shard._asdict() | {"fingerprint": shard.fingerprint.hex()} for shard in manifest.shards],
    }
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
        return Manifest(shards, schema, dict(content["metadata"]))
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        remedy = f"Copy it again, or read the shards without it as {join(folder, 'part-*')!r}."
        raise CorruptionError(file.name, 0, f"the manifest cannot be trusted ({error})", remedy) from None
