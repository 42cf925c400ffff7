"""What a run says of itself in a folder that it owns, and how another run tells whether it still lives.

The kernel drops a lock when its process dies, so a run on the same machine need not wait for a lease to run out. The
locked file is a temporary one, as the output may be on a store or a mount that has no locks.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import socket
import tempfile
from collections.abc import Mapping
from typing import Any, NamedTuple

_held_locks: dict[str, int] = {}


class Lease(NamedTuple):
    host: str = "an unknown machine"
    process: int = 0
    expires: float = 0.0
    """This is a Unix time, by the owner's clock."""
    is_pinned: bool = False
    """The owner is amid steps that would do harm if it stalled, and then went on with them after a takeover."""
    lock_folder: str = ""
    """The owner holds a lock on a file in this folder of its own machine."""
    note: Mapping[str, Any] = {}
    """The owner leaves this for a run that finds it dead."""


def parse_lease(text: bytes) -> Lease:
    """A lease that makes no sense, as after a power cut, is that of an unknown owner and has run out."""
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(text):
            case {
                "host": str(host),
                "process": int(process),
                "expires": float(expires),
                "is_pinned": bool(is_pinned),
                "lock_folder": str(lock_folder),
                "note": dict(note),
            }:
                return Lease(host, process, expires, is_pinned, lock_folder, note)
    return Lease()


def is_running(lease: Lease, token: str) -> bool | None:
    """Return None if there is no telling from this machine."""
    if lease.host != socket.gethostname() or not lease.lock_folder:
        return None
    try:
        with open(_lock_path(lease.lock_folder, token), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (OSError, ValueError):
        return None
    return False


def hold_lock(token: str) -> str:
    """Lock a new file, and return its folder. Where that cannot be done, the lease alone speaks for this run."""
    try:
        folder = tempfile.gettempdir()
        _held_locks[token] = os.open(_lock_path(folder, token), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        fcntl.flock(_held_locks[token], fcntl.LOCK_EX)
    except OSError:
        return ""
    return folder


def release_lock(token: str) -> None:
    if token in _held_locks:
        os.close(_held_locks.pop(token))


def remove_lock_file(lease: Lease, token: str) -> None:
    if lease.lock_folder:
        with contextlib.suppress(OSError, ValueError):
            os.unlink(_lock_path(lease.lock_folder, token))


def _lock_path(folder: str, token: str) -> str:
    return os.path.join(folder, f"recordkit-{token}.lock")


def _leave_locks_to_parent() -> None:
    """A child that outlived its killed parent would otherwise make that seem alive."""
    for token in list(_held_locks):
        release_lock(token)


os.register_at_fork(after_in_child=_leave_locks_to_parent)
