"""S3, and the stores that speak its protocol."""

from __future__ import annotations

import contextlib
import os
from concurrent.futures import Future, wait
from typing import Any

import fsspec

from recordkit.errors import StorageError
from recordkit.storage import failures, network
from recordkit.storage.atomic import AtomicOutput, Draft
from recordkit.storage.cache import DiskCache
from recordkit.storage.files import OutputFile
from recordkit.storage.remote import RemoteStore
from recordkit.storage.remote_input import Reply, Request, parse_content_range, range_header

PART_BYTES = 8 << 20
"""Doubles after every thousand parts, since S3 takes ten thousand at most."""
PARTS_IN_FLIGHT = 4
_CLEAN_UP_SECONDS = 5


class S3Store(RemoteStore):
    def __init__(self, scheme: str, options: dict[str, Any], cache: DiskCache | None) -> None:
        super().__init__(scheme, options, cache)
        settings = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
        self._key = fsspec.utils.tokenize("s3", options, settings)

    def connect(self) -> Any:
        return network.per_process(self._key, self._new_system)

    def _new_system(self) -> Any:
        options = {"use_listings_cache": False, **fsspec.config.conf.get("s3", {}), **self.options}
        # botocore and s3fs would each multiply our attempts by their own.
        config = {"max_pool_connections": network.CONNECTIONS, "retries": {"total_max_attempts": 1}}
        options["config_kwargs"] = config | options.get("config_kwargs", {})
        system = fsspec.filesystem("s3", loop=network.event_loop(), skip_instance_cache=True, **options)
        system.retries = 1
        return system

    async def request(self, method: str, url: str, **arguments: Any) -> dict[str, Any]:
        """One attempt at a method of the S3 API. s3fs's own `cat_file` would not say which version it read."""
        bucket, key, version_id = self.system.split_path(url)
        if version_id:
            arguments["VersionId"] = version_id
        return await self.system._call_s3(method, Bucket=bucket, Key=key, **arguments)

    async def get(self, request: Request) -> Reply:
        url, start, stop = request[:3]
        try:
            reply = await self.request("get_object", url, Range=range_header(start, stop))
        except OSError as error:
            if network.status_of(error) != 416:
                raise
            reply = await self.request("head_object", url)  # it is empty, or shorter than it was
            return Reply(b"", 0, reply["ContentLength"], reply.get("ETag", ""))
        with contextlib.closing(reply["Body"]) as body:
            data = await body.read()
        start, size = parse_content_range(reply["ContentRange"]) if "ContentRange" in reply else (0, len(data))
        return Reply(data, start, size, reply.get("ETag", ""))

    def create(self, path: str, overwrite: bool) -> OutputFile:
        self.check_target(path, overwrite)
        return AtomicOutput(self, path, overwrite, _Upload(self, path, overwrite))

    def files_in(self, folder: str, recursive: bool) -> list[str]:
        try:
            return super().files_in(folder, recursive)
        except failures.MissingFileError:
            return []  # S3 has no empty folders

    def make_folder(self, path: str) -> None:
        """A folder is only the start of its files' names."""

    def remove(self, path: str) -> None:
        network.run(network.retried(path, "removed", lambda: self.request("delete_object", path)))


class _Upload(Draft):
    """Sends parts in the background. S3 shows none of them until the upload is completed."""

    def __init__(self, store: S3Store, url: str, overwrite: bool) -> None:
        self._store, self._url = store, url
        self._condition = {} if overwrite else {"IfNoneMatch": "*"}
        self._mark = {"recordkit": os.urandom(16).hex()}  # tells this upload's object from another writer's
        self._buffer = bytearray()
        self._upload_id: str | None = None
        self._parts: list[Future[dict[str, Any]]] = []

    def append(self, data: memoryview) -> None:
        while data:
            room = (PART_BYTES << len(self._parts) // 1000) - len(self._buffer)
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
        """If the reply to an attempt that worked is lost, the next is refused, although the object is there."""
        try:
            await self._request(method, **arguments, **self._condition)
        except StorageError:
            with contextlib.suppress(StorageError):
                found = await network.retried(self._url, "read", lambda: self._store.request("head_object", self._url))
                if self._mark["recordkit"] in found.get("Metadata", {}).values():
                    return
            raise

    async def _request(self, method: str, **arguments: Any) -> dict[str, Any]:
        try:
            return await network.retried(
                self._url, "written", lambda: self._store.request(method, self._url, **arguments), patient=True
            )
        except StorageError as error:
            if error.__cause__ and network.status_of(error.__cause__) == 412:
                raise failures.existing(self._url) from None
            raise
