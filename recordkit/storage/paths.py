"""Paths and URLs as text."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, unquote

from recordkit.errors import UsageError

AnyPath = str | os.PathLike[str]

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+)://")
_VERSION_MARK = "?versionId="


def path_text(path: AnyPath) -> str:
    """What the user gave, as a URL or as a path that the operating system takes."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise UsageError(f"A path is text or a pathlib.Path, not {path!r:.80}.")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise UsageError(f"{text!r} is not a path. Give the name of a file.")
    if scheme_of(text) == "file":
        return unquote(text[len("file://") :].removeprefix("localhost"))
    return os.path.expanduser(text)


def scheme_of(path: str) -> str | None:
    match = _SCHEME.match(path)
    return match[1].lower() if match else None


def is_url(path: AnyPath) -> bool:
    return scheme_of(os.fsdecode(path)) is not None


def is_web(path: str) -> bool:
    """Whether a `?` in the path starts a query, and is no wildcard."""
    return scheme_of(path) in ("http", "https")


def split_query(path: str) -> tuple[str, str]:
    """Part a web address from its query, which keeps its `?`. No other path has one."""
    address = path.partition("?")[0] if is_web(path) else path
    return address, path[len(address) :]


def split_version(path: str) -> tuple[str, str]:
    """Part an S3 URL from the version that it asks for, if it asks for one.

    >>> split_version("s3://bucket/a.rio?versionId=3HL4kq"), split_version("a.rio?versionId=3HL4kq")
    (('s3://bucket/a.rio', '3HL4kq'), ('a.rio?versionId=3HL4kq', ''))
    """
    address, _, version = path.partition(_VERSION_MARK)
    return (address, version) if scheme_of(path) in ("s3", "s3a") else (path, "")


def join(folder: AnyPath, name: str) -> str:
    """The path of `name` in `folder`.

    >>> join("s3://bucket/train/", "a.rio"), join("https://example.org/train?token=7", "a b.rio")
    ('s3://bucket/train/a.rio', 'https://example.org/train/a%20b.rio?token=7')
    """
    folder = os.fsdecode(folder)
    if not is_web(folder):
        return os.path.join(folder, name)
    address, query = split_query(folder)
    return f"{address.rstrip('/')}/{quote(name)}{query}"


def base_name(path: AnyPath) -> str:
    """The last part of a path.

    >>> base_name("data/train/"), base_name("https://example.org/a%20b.csv?download=x/y")
    ('train', 'a b.csv')
    """
    path = os.fsdecode(path)
    if is_web(path):
        return unquote(re.split("[?#]", path)[0].rstrip("/").rpartition("/")[2])
    return os.path.basename(split_version(path)[0].rstrip("/"))


def folder_of(path: str) -> str:
    """The folder that holds a file.

    >>> folder_of("a.csv"), folder_of("https://example.org/train/a.csv?token=x/y")
    ('.', 'https://example.org/train?token=x/y')
    """
    address, query = split_query(split_version(path)[0])
    return (os.path.dirname(address) or ".") + query


def with_extension(path: str, extension: str) -> str:
    """The path with its own extension, if it has one, replaced.

    >>> with_extension("v1.0/train", ".idx"), with_extension("https://example.org/train.rec?v=1.0", ".idx")
    ('v1.0/train.idx', 'https://example.org/train.idx?v=1.0')
    """
    address, query = split_query(path)
    return os.path.splitext(address)[0] + extension + query


def has_wildcards(path: str) -> bool:
    if is_web(path):
        return "*" in split_query(path)[0]
    return any(character in split_version(path)[0] for character in "*?[")


def in_natural_order(paths: Iterable[str]) -> list[str]:
    """Sorted with runs of digits as numbers.

    >>> in_natural_order(["part-10", "part-2", "part-02"])
    ['part-02', 'part-2', 'part-10']
    """

    def key(path: str) -> tuple[list[Any], str]:
        return [int(part) if n % 2 else part for n, part in enumerate(re.split("([0-9]+)", path))], path

    return sorted(paths, key=key)
