"""Range reads and atomic writes, on local disk or through fsspec. Knows no formats."""

from recordkit.storage.paths import base_name, is_url, join
from recordkit.storage.storage import Storage

__all__ = ["Storage", "base_name", "is_url", "join"]
