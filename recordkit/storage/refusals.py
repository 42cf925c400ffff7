"""What a failed request means: whether it is worth another attempt, when, and what to tell the user."""

from __future__ import annotations

import contextlib
import email.utils
import re
import time
from collections.abc import Mapping
from typing import NamedTuple

from recordkit.errors import StorageError
from recordkit.storage import failures

_LASTING = (FileNotFoundError, FileExistsError, PermissionError, ValueError, TypeError, NotImplementedError)
_PASSING_CODES = {
    "BadDigest",
    "ConditionalRequestConflict",
    "IncompleteBody",
    "InternalError",
    "OperationAborted",
    "RequestTimeout",
    "SlowDown",
    "XAmzContentChecksumMismatch",
    "XAmzContentSHA256Mismatch",
}
"""S3 asks for another attempt with these, although their status may be 200, 400 or 409."""
_BUCKET_REMEDY = "Give credentials in the environment or in storage_options ({'anon': True} for a public bucket)."
_WEB_REMEDY = "Give credentials as {'headers': ...} in storage_options, or sign the URL anew if it has expired."
_HUB_REMEDY = "Give a token that has access, in HF_TOKEN or by `hf auth login`, and accept the repository's terms."
_ACCESS_REMEDIES = {"http": _WEB_REMEDY, "https": _WEB_REMEDY, "hf": _HUB_REMEDY}


class Refusal(NamedTuple):
    """This is what a server said to a request that failed. The status is None if it said nothing."""

    status: int | None
    headers: Mapping[str, str]
    code: str | None = None


class StrayReplyError(ConnectionError):
    """A reply is not the file that was opened. Either the server is unwell, or the file has changed."""

    def __init__(self, *, is_other_version: bool) -> None:
        super().__init__("the server did not send the file that was opened")
        self.is_other_version = is_other_version


def refusal_in(error: BaseException) -> Refusal:
    """Find the reply behind an error of s3fs, of huggingface_hub or of aiohttp."""
    if isinstance(response := getattr(error.__cause__, "response", None), dict):
        sent = response.get("ResponseMetadata", {})
        return Refusal(sent.get("HTTPStatusCode"), sent.get("HTTPHeaders", {}), response.get("Error", {}).get("Code"))
    if (response := getattr(error, "response", None)) is not None and hasattr(response, "status_code"):
        return Refusal(response.status_code, response.headers)
    return Refusal(getattr(error, "status", None), getattr(error, "headers", None) or {})


def status_of(error: BaseException) -> int | None:
    return refusal_in(error).status


def is_missing(error: BaseException) -> bool:
    return isinstance(error, FileNotFoundError) or status_of(error) in (404, 410)


def may_pass(error: Exception) -> bool:
    """Tell whether the same request could succeed later."""
    status, _, code = refusal_in(error)
    if status:
        return code in _PASSING_CODES or status in (408, 429) or (status >= 500 and status != 501)
    return not (isinstance(error, _LASTING) or _lacks_access(error) or "Validation" in type(error).__name__)


def pause_asked(error: Exception) -> float:
    """Return the seconds for which the server wants to be left alone, or 0."""
    status, headers, _ = refusal_in(error)
    if text := headers.get("retry-after", "").strip():
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
            return float(text)
        with contextlib.suppress(ValueError, OverflowError):
            # A date is by the server's clock, which may not agree with ours.
            now = _seconds_at(headers["date"]) if "date" in headers else time.time()
            return max(0, _seconds_at(text) - now)
    reset = re.search(r";\s*t=([0-9]+)", headers.get("ratelimit", ""))  # The Hugging Face Hub says it this way.
    return float(reset[1]) if reset and status == 429 else 0


def explain(url: str, action: str, error: Exception, attempts: int) -> StorageError:
    """Return the error that says why `url` cannot be, say, "read"."""
    if isinstance(error, StrayReplyError):
        return failures.changed(url)
    if action in ("read", "listed") and is_missing(error):
        return failures.missing(url, "Check the URL.")
    kind = StorageError
    if _lacks_access(error):
        kind = failures.ForbiddenError
        remedy = _ACCESS_REMEDIES.get(url.partition(":")[0], _BUCKET_REMEDY)
        if url.startswith("s3") and status_of(error) == 403 and action in ("read", "listed"):
            remedy += " They need s3:ListBucket to list a folder, or to be told that a name is not there."
    elif pause := pause_asked(error):
        remedy = f"The server asks for a pause of {pause:,.0f} seconds. Try again after that."
    elif attempts > 1:
        remedy = f"It was tried {attempts} times. Check the address and the network."
    else:
        remedy = "Check the URL and storage_options."
    return kind(f"{url}: cannot be {action}: {str(error).rstrip('.') or type(error).__name__}. {remedy}")


def _lacks_access(error: Exception) -> bool:
    return status_of(error) in (401, 403) or isinstance(error, PermissionError) or "Credential" in type(error).__name__


def _seconds_at(date: str) -> float:
    return email.utils.parsedate_to_datetime(date).timestamp()
