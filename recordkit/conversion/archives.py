"""Zip and tar archives that hold data files. They are unpacked to a temporary folder, and read as any folder is."""

from __future__ import annotations

import contextlib
import lzma
import os
import re
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any
from urllib.parse import unquote

from recordkit.conversion.compression import split_ending, uncounted
from recordkit.conversion.folders import is_input
from recordkit.conversion.sources.base import Source
from recordkit.conversion.sources.concatenation import another_file
from recordkit.conversion.sources.kinds import MEDIA_FIELDS, TABLE_KINDS, kind_by_extension, kind_by_name
from recordkit.conversion.tars import content_of, files_in_tar
from recordkit.errors import RecordKitError, StorageError
from recordkit.formats.registry import has_recordio_name
from recordkit.limits import MAX_NESTING
from recordkit.storage import Storage
from recordkit.storage.failures import explained
from recordkit.storage.paths import is_web, split_query

_MEMBER_MAGIC = b"PK\x03\x04"
_ARCHIVE_NAME = re.compile(r"\.(?:zip|tgz|tar(?:\.(?:gz|zstd?|bz2|xz))?)(?=/|\Z)", re.IGNORECASE)
_SPARK_PART = re.compile(r"(?:.*/)?part-\d{5}-[^/]*", re.DOTALL)
_IS_ENCRYPTED, _NAME_IS_UTF8 = 0x1, 0x800
_LOOK_AT_FILES, _LOOK_AT_BYTES = 32, 8 << 20


def split_inner_path(storage: Storage, path: str) -> tuple[str, str] | None:
    """Split a path or glob that leads into an archive, such as `data.zip/train.csv`. Return None for any other."""
    address, query = split_query(path)
    for match in _ARCHIVE_NAME.finditer(address):
        archive, inner = address[: match.end()] + query, address[match.end() :].lstrip("/")
        if inner and storage.exists(archive) and not storage.is_folder(archive):
            return archive, unquote(inner) if is_web(path) else inner
    return None


def has_archive_name(path: str) -> bool:
    return bool(_ARCHIVE_NAME.search(path))


def without_archive_ending(path: str) -> str:
    return _ARCHIVE_NAME.sub("", path)


def tar_holds_data_files(source: Source, has_table_flags: bool) -> bool:
    """Tell a tar of data files from one of WebDataset samples, by the names of its first files."""
    names: list[str] = []
    # The tar may be damaged, or only the start of a pipe. Reading it in earnest reports any damage.
    with contextlib.suppress(tarfile.TarError, RecordKitError), source.open() as stream:
        for _, member in files_in_tar(stream):
            if not is_input(_parts(member.name.replace("../", ""))) or member.name.startswith("__meta__/"):
                continue
            if names and _are_one_sample(names[-1], member.name):
                return False
            names.append(member.name)
            is_far = member.offset_data + member.size > _LOOK_AT_BYTES
            if len(names) == _LOOK_AT_FILES or (is_far and not _is_one_document(names)):
                break
        else:
            if _is_one_document(names):
                return True
    has_no_extensions = not any("." in os.path.basename(name) for name in names)
    return bool(names) and (has_table_flags or has_no_extensions or any(map(_holds_records, names)))


def _are_one_sample(first: str, second: str) -> bool:
    first_key, second_key = (re.sub(r"\.[^/]*\Z", "", name) for name in (first, second))
    is_indexed = has_recordio_name(first) or has_recordio_name(second)  # Such are `train.rec` and `train.idx`.
    return first_key == second_key and not is_indexed and split_ending(first)[0] != split_ending(second)[0]


def _holds_records(name: str) -> bool:
    """Tell whether a file of this name holds many records. A `.txt`, `.json` or `.npy` is as likely to be one."""
    extension, compression = split_ending(name)
    is_table = extension != ".json" and kind_by_extension(extension) in TABLE_KINDS
    is_packed_text = compression and extension in ("", ".json", ".txt")
    return (
        is_table or has_recordio_name(name) or bool(is_packed_text or has_archive_name(name) or _SPARK_PART.match(name))
    )


def _is_one_document(names: list[str]) -> bool:
    """Tell whether there is just one file, which could be converted by itself and is not numbered as samples are."""
    if len(names) != 1 or kind_by_name(names[0]) in (None, *MEDIA_FIELDS):
        return False
    return not re.search(r"(?:(?:\A|/)\d+|\d{3})\.[^/]*\Z", names[0])


@contextlib.contextmanager
def unpacked(source: Source, prefix: str = "") -> Iterator[str]:
    """Unpack the files whose paths start with `prefix`, and yield the temporary folder that holds them."""
    with contextlib.ExitStack() as stack:
        with explained(f"A temporary copy of {source.name} in {tempfile.gettempdir()} (TMPDIR)", "written"):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="recordkit-"))
            (_unzip if source.kind == "zip" else _untar)(source, prefix, folder)
        yield folder


def innermost(folder: str) -> str:
    """Go down through folders that hold only a folder, as an archive of `pets/` has all its files below `pets`."""
    names = [name for name in os.listdir(folder) if is_input([name, "file"]) and is_input([name])]
    is_wrapper = len(names) == 1 and "=" not in names[0] and os.path.isdir(os.path.join(folder, names[0]))
    is_table = any(os.path.isdir(os.path.join(folder, log)) for log in ("_delta_log", ".hoodie"))
    return innermost(os.path.join(folder, names[0])) if is_wrapper and not is_table else folder


def _untar(source: Source, prefix: str, folder: str) -> None:
    try:
        with source.open() as stream:
            for tar, member in files_in_tar(stream):
                parts = _parts(member.name)
                if "/".join(parts).startswith(prefix) and (member.isfile() or is_input(parts)):
                    _check_room(source, folder, member.size)
                    _store(source, content_of(tar, member), folder, parts)
    except tarfile.TarError as error:
        raise RecordKitError(f"{source.name}: the tar cannot be read: {error}. Copy it or pack it again.") from None


def _unzip(source: Source, prefix: str, folder: str) -> None:
    with source.open_seekable(uncounted) as stream:
        with _blaming_zip(source):
            archive = zipfile.ZipFile(stream)
        # zipfile would pass over an earlier archive. What else comes first, such as a program that unpacks, is no data.
        start = min((member.header_offset for member in archive.infolist()), default=archive.start_dir)
        stream.seek(0)
        if start > 0 and stream.read(len(_MEMBER_MAGIC)) == _MEMBER_MAGIC:
            raise another_file(source.name, start)
        named = [(_name_in_zip(member), member) for member in archive.infolist()]
        files = [(_parts(name), member) for name, member in named if not name.endswith("/")]
        files = [(parts, member) for parts, member in files if "/".join(parts).startswith(prefix)]
        _check_room(source, folder, sum(member.file_size for _, member in files))
        for parts, member in files:
            with _blaming_zip(source):
                if stat.S_ISLNK(member.external_attr >> 16) and is_input(parts):
                    raise zipfile.BadZipFile(f"{member.filename!r} is a link")
                if member.flag_bits & _IS_ENCRYPTED:
                    raise NotImplementedError("it needs a password")
                if member.header_offset < 0:
                    raise zipfile.BadZipFile("its start is missing")
                _store(source, archive.open(member), folder, parts)


def _name_in_zip(member: zipfile.ZipInfo) -> str:
    """macOS writes names in UTF-8 without saying so, and older tools on Windows write backslashes."""
    name = member.filename.replace("\\", "/")
    with contextlib.suppress(UnicodeError):
        return name if member.flag_bits & _NAME_IS_UTF8 else name.encode("cp437").decode()
    return name


@contextlib.contextmanager
def _blaming_zip(source: Source) -> Iterator[None]:
    try:
        yield
    except RecordKitError:
        raise
    except NotImplementedError as error:
        raise RecordKitError(f"{source.name} cannot be unpacked: {error}. Unpack it, and convert the folder.") from None
    except (zipfile.BadZipFile, EOFError, ValueError, OverflowError, OSError, zlib.error, lzma.LZMAError) as error:
        if isinstance(error, OSError) and error.errno:  # The disk has failed. bzip2 reports damage with no number.
            raise
        cause = f"{error!s:.200}" or "it is cut short"
        raise RecordKitError(f"{source.name}: the zip cannot be read: {cause}. Copy it or pack it again.") from None


def _parts(name: str) -> list[str]:
    return [part for part in name.split("/") if part not in ("", ".")] or [name]


def _check_room(source: Source, folder: str, size: int) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise StorageError(
            f"{source.name} needs {size:,} more bytes to be unpacked, and {os.path.dirname(folder)} has {free:,}. "
            "Set TMPDIR to a folder on a larger disk."
        )


def _store(source: Source, content: IO[Any], folder: str, parts: list[str]) -> None:
    name, path = "/".join(parts), os.path.join(folder, *parts)
    if ".." in parts or "\0" in name or not name.strip("./"):
        raise RecordKitError(f"{source.name} holds {name!r}, which is no path inside it. Pack it again.")
    if len(parts) > MAX_NESTING:
        raise RecordKitError(f"{source.name} has folders beyond the limit of {MAX_NESTING} deep. Pack it again.")
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with content, open(path, "xb") as file:
            shutil.copyfileobj(content, file, 1 << 20)
    except (FileExistsError, NotADirectoryError):
        raise RecordKitError(f"{source.name} holds {name!r} twice. Pack it again with the one that counts.") from None
