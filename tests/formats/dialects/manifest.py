"""Checks a file against its entry in a manifest of samples that the original implementations wrote."""

import hashlib
import json
import warnings
from pathlib import Path

import numpy as np

import recordkit as rk
from recordkit.formats.fluid_tensors import parse_lod_tensor, unstack

SAMPLES = Path(__file__).parents[2] / "data" / "formats"


def entries_in(folder):
    return json.loads((folder / "manifest.json").read_text())["files"]


def check_records(folder, entry):
    path = folder / entry["path"]
    assert hashlib.sha256(path.read_bytes()).hexdigest() == entry["file_sha256"]
    reader = rk.RecordReader(path)
    records = list(reader)
    assert reader.format == (entry["dialect"] if entry["size"] else None)
    assert len(records) == reader.count() == entry["num_records"]
    framed = b"".join(len(record).to_bytes(8, "little") + record for record in records)
    assert hashlib.sha256(framed).hexdigest() == entry["record_sha256"]
    if entry["size"]:
        (file,) = rk.open(path, payload="bytes")._view.files
        assert file.codec == entry["codec"]
        assert len(file.records) == entry.get("num_chunks", len(file.records))
        report = rk.verify(path)
        assert (report.ok, report.records) == (True, len(records))


def check_fields(folder, entry):
    path = folder / entry["path"]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dataset = rk.open(path, format=None if entry["size"] else entry["dialect"])
        found = records_of(dataset)
    if entry["payload"] == "lod_tensors":
        return _check_tensors(path, entry, dataset, found, caught)
    assert len(caught) == (entry["dialect"] == "mxnet" and "index_path" not in entry)
    if "decoded" not in entry:
        assert [record["record"] for record in found] == list(rk.RecordReader(path))
        return None
    if entry["payload"] == "irheader":
        found = [{**record, "image": hashlib.sha256(record["image"]).hexdigest()} for record in found]
    assert spelled(found) == spelled(_EXPECTED[entry["payload"]](entry))
    return None


def records_of(dataset):
    return [record for batch in dataset.stream(batch_size=1000) for record in batch.tolist()]


def spelled(value):
    """As text, in which NaN equals itself, -0.0 is not 0.0, 1 is not 1.0, and the order of names does not count."""
    return json.dumps(value, sort_keys=True, default=repr)


def _values(feature):
    convert = {"bytes": bytes.fromhex, "int32": int, "int64": int}.get(feature["type"], float)
    return [convert(value) for value in feature["values"]]


def _filled(records):
    names = {name for record in records for name in record}
    return [{name: record.get(name) for name in names} for record in records]


def _examples(entry):
    return _filled([{name: _values(feature) for name, feature in record.items()} for record in entry["decoded"]])


def _sequence_examples(entry):
    return _filled(
        [
            {name: _values(feature) for name, feature in record["context"].items()}
            | {name: [_values(step) for step in steps] for name, steps in record["feature_lists"].items()}
            for record in entry["decoded"]
        ]
    )


def _images(entry):
    headers = entry["decoded"]
    if "insightface" in entry:
        pictures = range(*entry["insightface"]["image_keys"])
        headers = [header for header, key in zip(headers, entry["keys"], strict=True) if key in pictures]
        labels = [int(np.ravel(header["label"])[0]) for header in headers]
    elif any(header["flag"] for header in headers):
        labels = [np.ravel(header["label"]).tolist() for header in headers]
    else:
        labels = [header["label"] for header in headers]
    return [
        {"label": label, "id": header["id"], "id2": header["id2"], "image": header["data_sha256"]}
        for label, header in zip(labels, headers, strict=True)
    ]


def _sagemaker_records(entry):
    records = _filled([{key: text for key, text in each.items() if isinstance(text, str)} for each in entry["decoded"]])
    for group in ("features", "label"):
        for name in {name for stored in entry["decoded"] for name in stored[group]}:
            values = [stored[group].get(name) for stored in entry["decoded"]]
            present = [value for value in values if value]
            extras = [extra for extra in ("shape", "content_type") if any(value.get(extra) for value in present)]
            if any(value.get("keys") or (value.get("shape") and not value["values"]) for value in present):
                extras.append("keys")
            for record, value in zip(records, values, strict=True):
                record.setdefault(group, {})[name] = value and _values(value)
                record[group] |= {f"{name}_{extra}": value and value[extra] for extra in extras}
    return records


def _check_tensors(path, entry, dataset, found, caught):
    records = []
    for data, expected in zip(rk.RecordReader(path), entry["decoded"], strict=True):
        tensors, at = [], 4
        for stored in expected:
            tensor, at = parse_lod_tensor(data, at)
            _check_tensor(tensor, stored)
            tensors.append(tensor)
        assert at == len(data)
        records.append(tensors)
    if len({tuple((tensor.dtype, tensor.data.ndim) for tensor in tensors) for tensors in records}) > 1:
        assert dataset.schema == {"record": "bytes"}
        assert ["changes type or rank" in str(warning.message) for warning in caught] == [True]
        return
    assert not caught
    if all(len(set(map(len, tensors))) == 1 for tensors in records):
        rows = [row for tensors in records for row in zip(*(tensor.tolist() for tensor in tensors), strict=True)]
    else:
        rows = [[tensor.tolist() for tensor in tensors] for tensors in records]
    assert spelled(found) == spelled([{f"slot{slot}": value for slot, value in enumerate(row)} for row in rows])
    batches = rk.open(path, payload="stored_tensors").stream(batch_size=1)
    for batch, expected in zip(batches, entry["decoded"], strict=True):
        for tensor, stored in zip(unstack(batch).values(), expected, strict=True):
            _check_tensor(tensor, stored)


def _check_tensor(tensor, stored):
    assert (tensor.dtype.name, list(tensor.shape)) == (stored["dtype"], stored["shape"])
    assert [offsets.tolist() for offsets in tensor.lod] == stored["lod"]
    if "sha256" in stored:
        assert hashlib.sha256(tensor.data.tobytes()).hexdigest() == stored["sha256"]
    else:
        values = np.array(stored["values"], object).astype(stored["dtype"]).reshape(stored["shape"])
        assert spelled(tensor.data.tolist()) == spelled(values.tolist())


_EXPECTED = {
    "tf_example": _examples,
    "tf_sequence_example": _sequence_examples,
    "irheader": _images,
    "sagemaker_record": _sagemaker_records,
}
