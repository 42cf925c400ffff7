"""Which token ends a text. A `tokenizer.json` does not say, so the files that go with it are asked."""

from __future__ import annotations

import json
import os
from typing import Any

from recordkit.errors import RecordKitError
from recordkit.storage import Storage, is_url, join

_STATED_IN = {
    "tokenizer_config.json": "eos_token",
    "special_tokens_map.json": "eos_token",
    "config.json": "eos_token_id",
}


def is_on_hub(model: str) -> bool:
    return not (is_url(model) or os.path.exists(model) or model.endswith(".json"))


def stated_end_token(model: str, storage: Storage) -> int | str | None:
    """Return the text or the id of the model's end token, or None if its files name none, or several."""
    for name, key in _STATED_IN.items():
        try:
            settings = json.loads(_file_of(model, name, storage) or "{}")
        except (ValueError, RecursionError) as error:
            raise RecordKitError(
                f"The {name} of {model} is not valid JSON ({error}). Copy it again, or give --end-token."
            ) from None
        value: Any = settings.get(key) if isinstance(settings, dict) else None
        match value:
            case {"content": str(token)} | [int(token)] | int(token) | str(token):
                return token
    return None


def _file_of(model: str, name: str, storage: Storage) -> bytes | None:
    if is_on_hub(model):
        import huggingface_hub

        try:
            path = huggingface_hub.hf_hub_download(model, name)
        except (huggingface_hub.utils.EntryNotFoundError, OSError):
            return None
    else:
        path = join(model if storage.is_folder(model) else os.path.dirname(model) or ".", name)
        if not storage.exists(path):
            return None
    file = storage.open(path)
    return bytes(file.read(0, file.size))
