"""What Hugging Face `datasets` keeps beside its Arrow files."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from recordkit.dataset.metadata import class_names_key
from recordkit.errors import RecordKitError
from recordkit.storage import Storage, base_name, join

SIDE_FILES = ("dataset_info.json", "dataset_infos.json")


class SavedDataset(NamedTuple):
    paths: list[str]
    metadata: dict[str, Any]


def saved_dataset(storage: Storage, folder: str) -> SavedDataset | None:
    """The files of a folder from `save_to_disk`, in order; or None if it is some other folder."""
    splits = _json(storage, folder, "dataset_dict.json").get("splits")
    if isinstance(splits, list) and splits:
        first = join(folder, base_name(str(splits[0])))
        if len(splits) == 1 and not storage.same_file(first, folder):
            return saved_dataset(storage, first)
        raise RecordKitError(
            f"{folder} holds the splits {', '.join(map(str, splits))}, which should not be mixed. "
            f"Convert one at a time, as in {first!r}."
        )
    match _json(storage, folder, "state.json"):
        case {"_data_files": [*files]} if all(isinstance(file, dict) for file in files):
            paths = [join(folder, base_name(str(file.get("filename")))) for file in files]
            return SavedDataset(paths, class_names(_json(storage, folder, "dataset_info.json").get("features")))
    return None


def class_names(feature: Any, path: tuple[str, ...] = ()) -> dict[str, Any]:
    """The metadata for each ClassLabel among a dataset's features.

    >>> class_names({"tags": {"_type": "List", "feature": {"_type": "ClassLabel", "names": ["O", "B"]}}})
    {'tags_class_names': ['O', 'B']}
    """
    match feature:
        case {"_type": "ClassLabel", "names": [*names]}:
            return {class_names_key(".".join(path)): names}
        case {"_type": str(), "feature": inner} | [inner]:
            return class_names(inner, path)
        case dict():
            return {key: names for name in feature for key, names in class_names(feature[name], (*path, name)).items()}
    return {}


def _json(storage: Storage, folder: str, name: str) -> dict[str, Any]:
    if not storage.exists(path := join(folder, name)):
        return {}
    file = storage.open(path)
    try:
        content = json.loads(file.read(0, file.size))
    except (ValueError, RecursionError) as error:
        raise RecordKitError(f"{path} is not valid JSON ({error}). Copy the folder again.") from None
    return content if isinstance(content, dict) else {}
