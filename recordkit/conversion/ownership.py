"""One run at a time owns an output folder. This needs only a store that lists what has been written to it.

A run puts two hidden files, named by a random token, in the folder. Its *claim* is written once, and the run may
publish and remove files only while that is there. Its *lease* says who it is, and is rewritten to show that it lives.

A run writes its lease before it looks for others, so of two that start together at least one sees the other. To take
over, a run removes the dead owner's claim and then reads its lease again. An owner that is about to commit writes its
lease and then looks for its claim. So there too, at least one sees what the other has done.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
import socket
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from types import TracebackType
from typing import Any

from recordkit.conversion.leases import Lease, hold_lock, is_running, parse_lease, release_lock, remove_lock_file
from recordkit.errors import RecordKitWarning, StorageError, UsageError
from recordkit.storage import Storage, base_name, is_url, join
from recordkit.storage.failures import ForbiddenError, MissingFileError

RENEWAL_SECONDS = 5.0
LEASE_SECONDS = 30.0
PINNED_SECONDS = 3600.0
_POLL_SECONDS = 0.2

# The temporary files from which a claim and a lease are made match too.
_OWNER_FILE = re.compile(r"\.+recordkit-([0-9a-f]{16})\.(?:claim|lease)(?:\.[0-9a-f]+\.tmp)?")


@dataclasses.dataclass(frozen=True)
class Claim:
    """The right to write in a folder. It pickles, so that workers can check it too."""

    storage: Storage
    folder: str
    token: str

    @property
    def path(self) -> str:
        return _claim_path(self.folder, self.token)

    def check(self) -> None:
        # It is looked for twice, so that one wrong reply from a store does not end the run.
        if not (self.storage.exists(self.path) or self.storage.exists(self.path)):
            raise StorageError(
                f"{self.folder} was removed, or taken over by another run, while this one was writing it. This run "
                "has stopped and committed nothing. Wait for the other to finish, or choose another name."
            )


class Ownership:
    """A `with` block in which no other run writes the folder. It is refused while another owner lives.

    A folder that is empty at the end is removed, if this run made it or it `is_temporary`. Unless it `must_list`, a run
    that may not list the folder goes on unseeing: it keeps out other runs that come later, but learns of none.
    """

    def __init__(self, storage: Storage, folder: str, is_temporary: bool = False, must_list: bool = True) -> None:
        self.storage, self.folder, self._is_temporary = storage, folder, is_temporary
        self._must_list, self.can_list = must_list, True
        self.claim = Claim(storage, folder if is_url(folder) else os.path.abspath(folder), os.urandom(8).hex())
        self.inherited_note: Mapping[str, Any] = {}
        self.has_displaced = False
        """The owner before is only presumed dead, so a file that it was about to publish may still appear."""
        self._lease = Lease(socket.gethostname(), os.getpid())
        self._renewing, self._has_ended = threading.Lock(), threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, name="recordkit-lease", daemon=True)

    def __enter__(self) -> Ownership:
        try:
            if not self.storage.exists(self.folder):
                self._is_temporary = True
            elif not self.storage.is_folder(self.folder):
                raise UsageError(f"{self.folder} is a file, and the output is a folder. Choose another name.")
            dead = self._await_deaths()
        except ForbiddenError:
            if self._must_list:
                raise
            self.can_list, dead = False, {}
        try:
            self._lease = self._lease._replace(lock_folder=hold_lock(self.claim.token))
            self._announce()
            self._take_over(dead)
            self._renewer.start()
        except BaseException:
            self._release()
            raise
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self.is_inherited:
            return
        try:
            if isinstance(error, MissingFileError):
                self.claim.check()  # A run that has taken over may have removed the file, and that is the real cause.
        finally:
            self._release()

    @property
    def is_inherited(self) -> bool:
        """Tell whether this is a forked child, which must leave the folder to its parent."""
        return os.getpid() != self._lease.process

    @contextlib.contextmanager
    def pinned(self, note: Mapping[str, Any] | None = None) -> Iterator[None]:
        """Raise if the folder is lost, and otherwise keep it through the block even if this process stalls."""
        self._renew(is_pinned=True, note=note or self._lease.note)
        try:
            self.claim.check()
            yield
        finally:
            with contextlib.suppress(StorageError):
                self._renew(is_pinned=False)

    def names(self) -> list[str]:
        """List the files in the folder that this run can see."""
        if self.can_list:
            with contextlib.suppress(MissingFileError):
                return [base_name(path) for path in self.storage.list(self.claim.folder)]
        return []

    def _release(self) -> None:
        token = self.claim.token
        self._has_ended.set()
        try:
            with contextlib.suppress(StorageError), self._renewing:
                self.storage.remove(self.claim.path)
                self.storage.remove(_lease_path(self.claim.folder, token))
                remove_lock_file(self._lease, token)  # If the lease stays, this file stays to show that it is void.
                if self._is_temporary and not is_url(self.folder) and not self.names():
                    self.storage.remove(self.claim.folder)
        finally:
            release_lock(token)

    def _await_deaths(self) -> dict[str, Lease]:
        """Return the leases in the folder once all their owners are known or presumed to be dead."""
        first, start, has_warned = self._leases(self.names()), time.monotonic(), False
        leases, now = first, time.time()
        while True:
            waits = {}
            for token, lease in leases.items():
                if (is_alive := is_running(lease, token)) is False:
                    continue
                if is_alive or lease != first.get(token) or (lease.is_pinned and lease.expires > now):
                    raise self._busy(token, lease)
                # Clocks may disagree, so even a lease that has run out is given the time to be renewed.
                waits[token] = min(max(lease.expires - now, 2 * RENEWAL_SECONDS), LEASE_SECONDS)
            if not waits or time.monotonic() - start >= max(waits.values()):
                return leases
            if leases is not first and not has_warned:
                message = f"{self._held_by(leases[min(waits)])}. Waiting up to {max(waits.values()):.0f} s to see"
                warnings.warn(f"{message} whether that run is still alive.", RecordKitWarning, stacklevel=2)
                has_warned = True
            time.sleep(_POLL_SECONDS)
            leases = self._leases(self.names())

    def _announce(self) -> None:
        try:
            self.storage.create(self.claim.path, overwrite=True).commit()
            self._renew()
        except MissingFileError:
            self._await_deaths()  # A run that has just won the folder may have swept the temporary file away.
            raise

    def _take_over(self, dead: Mapping[str, Lease]) -> None:
        for token in dead:
            self.storage.remove(_claim_path(self.claim.folder, token))
        deadline = time.monotonic() + RENEWAL_SECONDS
        while True:
            leases = self._leases(names := self.names())
            rivals = [t for t, lease in leases.items() if lease != dead.get(t) and is_running(lease, t) is not False]
            if not rivals:
                break
            # Of runs that see each other, the one with the lowest token waits for the rest to withdraw.
            if min(rivals) < self.claim.token or time.monotonic() > deadline:
                raise self._busy(min(rivals), leases[min(rivals)])
            time.sleep(_POLL_SECONDS)
        self.claim.check()
        others = {name: owner for name in names if (owner := _token_of(name)) and owner != self.claim.token}
        self.has_displaced = any(is_running(leases.get(t, Lease()), t) is None for t in others.values())
        for name in others:
            self.storage.remove(join(self.claim.folder, name))
        for token, lease in leases.items():
            self.inherited_note = lease.note or self.inherited_note
            remove_lock_file(lease, token)

    def _leases(self, names: list[str]) -> dict[str, Lease]:
        """Read the leases of other runs."""
        tokens = [token for name in names if name.endswith(".lease") and (token := _token_of(name))]
        leases = {token: self._read_lease(token) for token in tokens if token != self.claim.token}
        return {token: lease for token, lease in leases.items() if lease is not None}

    def _read_lease(self, token: str, attempts: int = 3) -> Lease | None:
        try:
            file = self.storage.open(_lease_path(self.claim.folder, token))
            return parse_lease(file.read(0, file.size))
        except MissingFileError:
            return None
        except StorageError:
            if attempts == 1:
                raise
            return self._read_lease(token, attempts - 1)  # It may have been renewed while it was being read.

    def _keep_renewing(self) -> None:
        while not self._has_ended.wait(RENEWAL_SECONDS):
            # An outage need not end the run, since the claim is checked before anything is published.
            with contextlib.suppress(StorageError):
                self.claim.check()
                self._renew()

    def _renew(self, **changes: Any) -> None:
        with self._renewing:
            if self._has_ended.is_set():
                return
            lease = self._lease._replace(**changes)
            self._lease = lease._replace(expires=time.time() + (PINNED_SECONDS if lease.is_pinned else LEASE_SECONDS))
            with self.storage.create(_lease_path(self.claim.folder, self.claim.token), overwrite=True) as output:
                output.write(json.dumps(self._lease._asdict()).encode())

    def _held_by(self, lease: Lease) -> str:
        return f"{self.folder} is held by another run, process {lease.process} on {lease.host!r}"

    def _busy(self, token: str, lease: Lease) -> StorageError:
        message = f"{self._held_by(lease)}. Wait for it to finish, stop it, or choose another name."
        if lease.is_pinned and not is_running(lease, token):
            message += f" If that process is gone, remove {_lease_path(self.folder, token)} and run this again."
        return StorageError(message)


def _token_of(name: str) -> str | None:
    """Return the token in the name of a claim or a lease, or None for any other file."""
    match = _OWNER_FILE.fullmatch(name)
    return match[1] if match else None


def _claim_path(folder: str, token: str) -> str:
    return join(folder, f".recordkit-{token}.claim")


def _lease_path(folder: str, token: str) -> str:
    return join(folder, f".recordkit-{token}.lease")
