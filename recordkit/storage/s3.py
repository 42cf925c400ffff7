"""S3, and the stores that speak its protocol."""

from __future__ import annotations

import contextlib
import os
import warnings
from typing import Any
from urllib.parse import urlsplit

import fsspec

from recordkit.errors import RecordKitWarning, UsageError
from recordkit.storage import failures, network, refusals
from recordkit.storage.atomic import AtomicOutput
from recordkit.storage.cache import DiskCache
from recordkit.storage.files import OutputFile
from recordkit.storage.paths import split_version
from recordkit.storage.remote import RemoteStore
from recordkit.storage.remote_input import Reply, Request, parse_content_range, range_header
from recordkit.storage.s3_upload import Upload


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
        # Older s3fs tells of `requester_pays` in only some of its requests.
        system.s3_additional_kwargs = system.req_kw | system.s3_additional_kwargs
        return system

    async def request(self, method: str, url: str, **arguments: Any) -> dict[str, Any]:
        """One attempt at a method of the S3 API. s3fs's own `cat_file` would not say which version it read."""
        url, version_id = split_version(url)  # s3fs drops it, unless it may also list versions.
        bucket, key, _ = self.system.split_path(url)
        if version_id:
            arguments["VersionId"] = version_id
        return await self.system._call_s3(method, Bucket=bucket, Key=key, **arguments)

    async def get(self, request: Request) -> Reply:
        url, start, stop = request[:3]
        try:
            reply = await self.request("get_object", url, Range=range_header(start, stop))
        except OSError as error:
            if refusals.status_of(error) != 416:
                raise
            reply = await self.request("head_object", url)  # it is empty, or shorter than it was
            return Reply(b"", 0, reply["ContentLength"], reply.get("ETag", ""))
        with contextlib.closing(reply["Body"]) as body:
            data = await body.read()
        start, size = parse_content_range(reply["ContentRange"]) if "ContentRange" in reply else (0, len(data))
        return Reply(data, start, size, reply.get("ETag", ""))

    def create(self, path: str, overwrite: bool) -> OutputFile:
        self.check_target(path, overwrite)
        if not overwrite:
            _warn_of_old_botocore()
        are_equal = self.system.fixed_upload_size or _needs_equal_parts(self.system.s3.meta.endpoint_url)
        return AtomicOutput(self, path, overwrite, Upload(self.request, path, overwrite, are_equal))

    def check_target(self, path: str, overwrite: bool) -> None:
        if split_version(path)[1]:
            raise UsageError(f"{path} is one version of an object, which cannot be written. Leave out ?versionId=.")
        try:
            super().check_target(path, overwrite)
        except failures.ForbiddenError as error:
            # Without the right to list, S3 does not say that a name is free. The upload's condition finds that out.
            if not error.__cause__ or refusals.status_of(error.__cause__) != 403:
                raise

    def kind_of(self, path: str) -> str | None:
        if not split_version(path)[1]:
            return super().kind_of(path)
        with contextlib.suppress(failures.MissingFileError):
            network.run(network.retried(path, "read", lambda: self.request("head_object", path)))
            return "file"
        return None

    def files_in(self, folder: str, recursive: bool) -> list[str]:
        try:
            return super().files_in(folder, recursive)
        except failures.MissingFileError:
            return []  # S3 has no empty folders

    def make_folder(self, path: str) -> None:
        """A folder is only the start of its files' names."""

    def remove(self, path: str) -> None:
        network.run(network.retried(path, "removed", lambda: self.request("delete_object", path)))


def _needs_equal_parts(endpoint: str) -> bool:
    """Cloudflare R2 does, and says so only when the whole object has been sent."""
    return (urlsplit(endpoint).hostname or "").endswith(".r2.cloudflarestorage.com")


def _warn_of_old_botocore() -> None:
    """An environment that had s3fs already has not been held to the versions that the `s3` extra asks for."""
    from botocore import __version__ as version

    if tuple(map(int, version.split(".")[:3])) < (1, 35, 2):
        warnings.warn(
            f"botocore {version} cannot keep two writers from taking one name on S3, so one could replace the other's "
            "file. Upgrade it: pip install -U s3fs aiobotocore",
            RecordKitWarning,
            stacklevel=2,
        )
