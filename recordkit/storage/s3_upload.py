"""Objects that are sent to S3 in parts, and appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from typing import Any

from recordkit.errors import StorageError
from recordkit.storage import failures, network, refusals
from recordkit.storage.atomic import Draft

PART_BYTES = 8 << 20
MOST_PARTS = 10_000
PARTS_IN_FLIGHT = 4
_LARGEST_PART = 5 << 30
_CLEAN_UP_SECONDS = 5


def part_size(number: int, are_equal: bool) -> int:
    """Return the size of a part, counting from 0.

    Small parts take little memory, and some stores want them equal. So they grow only once half of them are used,
    and then enough for an object of 5 TB.
    """
    if are_equal:
        return 4 * PART_BYTES
    return min(PART_BYTES << max(0, 20 * number // MOST_PARTS - 9), _LARGEST_PART)


class Upload(Draft):
    """Sends parts in the background. S3 shows none of them until the upload is completed."""

    def __init__(
        self, send: Callable[..., Awaitable[dict[str, Any]]], url: str, overwrite: bool, has_equal_parts: bool
    ) -> None:
        self._send, self._url, self._has_equal_parts = send, url, has_equal_parts
        self._condition = {} if overwrite else {"IfNoneMatch": "*"}
        self._mark = {"recordkit": os.urandom(16).hex()}  # tells this upload's object from another writer's
        self._buffer = bytearray()
        self._upload_id: str | None = None
        self._parts: list[Future[dict[str, Any]]] = []

    def append(self, data: memoryview) -> None:
        while data:
            if len(self._parts) == MOST_PARTS:
                raise StorageError(f"{self._url} is too large for one object here. Write shards (--shard-size).")
            room = part_size(len(self._parts), self._has_equal_parts) - len(self._buffer)
            self._buffer += data[:room]
            if len(data) >= room:
                self._send_part()
            data = data[room:]

    def publish(self) -> None:
        if not self._parts:
            network.run(self._finish("put_object", Body=bytes(self._buffer), Metadata=self._mark))
            return
        if self._buffer:
            self._send_part()
        parts = [{"PartNumber": n, "ETag": part.result()["ETag"]} for n, part in enumerate(self._parts, 1)]
        network.run(
            self._finish("complete_multipart_upload", UploadId=self._upload_id, MultipartUpload={"Parts": parts})
        )
        self._upload_id = None

    def clean_up(self) -> None:
        self._buffer = bytearray()
        if self._upload_id:  # its parts are charged for until it is aborted
            wait(self._parts, _CLEAN_UP_SECONDS)  # S3 may keep a part that arrives during the abort
            for part in self._parts:
                part.cancel()
            wait([network.start(self._request("abort_multipart_upload", UploadId=self._upload_id))], _CLEAN_UP_SECONDS)

    def _send_part(self) -> None:
        if self._upload_id is None:
            self._upload_id = network.run(self._request("create_multipart_upload", Metadata=self._mark))["UploadId"]
        if len(self._parts) >= PARTS_IN_FLIGHT:
            self._parts[-PARTS_IN_FLIGHT].result()
        body, self._buffer = bytes(self._buffer), bytearray()
        request = self._request("upload_part", UploadId=self._upload_id, PartNumber=len(self._parts) + 1, Body=body)
        self._parts.append(network.start(request))

    async def _finish(self, method: str, **arguments: Any) -> None:
        """Give the object its name. The store keeps a name that is taken, unless it may be overwritten."""
        try:
            await self._request(method, **arguments, **self._condition)
        except StorageError as error:
            status, found = refusals.status_of(error.__cause__ or error), await self._found()
            if found and self._mark["recordkit"] in found.get("Metadata", {}).values():
                return  # An attempt worked, but its reply was lost, and so the next was refused.
            if self._condition and (found or status == 412):
                raise failures.existing(self._url) from None
            if not self._condition or status != 501:
                raise
            self._condition = {}  # This store knows no conditions, and the name was free a moment ago.
            await self._finish(method, **arguments)

    async def _found(self) -> dict[str, Any] | None:
        """Describe the object that has this name, if one can be seen."""
        with contextlib.suppress(StorageError):
            return await self._request("head_object")
        return None

    async def _request(self, method: str, **arguments: Any) -> dict[str, Any]:
        return await network.retried(
            self._url, "written", lambda: self._send(method, self._url, **arguments), patient=True
        )
