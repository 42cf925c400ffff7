"""The files that the original implementations wrote."""

import shutil

import pytest

import recordkit as rk
from recordkit.dataset.opening import read_in_order
from tests.formats.dialects.manifest import SAMPLES, check_fields, check_records, entries_in, records_of, spelled

pytestmark = pytest.mark.filterwarnings("ignore::recordkit.RecordKitWarning")

ENTRIES = entries_in(SAMPLES)


def samples(condition=lambda entry: True):
    return pytest.mark.parametrize("entry", list(filter(condition, ENTRIES)), ids=lambda entry: entry["path"])


@samples()
def test_dialect_count_and_hash(entry):
    check_records(SAMPLES, entry)


@samples()
def test_decoded_values(entry):
    check_fields(SAMPLES, entry)


@samples(lambda entry: entry["num_records"])
def test_reading_in_order_agrees_with_open_whatever_the_name(entry, tmp_path):
    path = shutil.copy(SAMPLES / entry["path"], tmp_path / "misleading.rio")
    in_order = [record for batch in read_in_order(path) for record in batch.tolist()]
    assert spelled(in_order) == spelled(records_of(rk.open(SAMPLES / entry["path"])))


@samples(lambda entry: "decoded" in entry and "insightface" not in entry)
def test_fields_survive_being_written_again(entry, tmp_path):
    dataset = rk.open(SAMPLES / entry["path"])
    with rk.Writer(tmp_path / "again", format=entry["dialect"]) as writer:
        for batch in dataset.stream(batch_size=3):
            writer.write_batch(batch)
    again = rk.open(tmp_path / "again")
    assert again.schema == dataset.schema
    assert spelled(records_of(again)) == spelled(records_of(dataset))


@samples(lambda entry: entry["dialect"] in ("mxnet", "sagemaker", "tfrecord") and entry["codec"] == "none")
def test_the_same_records_give_the_same_bytes_as_the_original_writer(entry, tmp_path):
    rk.repair(SAMPLES / entry["path"], tmp_path / "copy.rec")
    assert (tmp_path / "copy.rec").read_bytes() == (SAMPLES / entry["path"]).read_bytes()
    if "insightface" in entry or entry.get("keys") == list(range(entry["num_records"])):
        assert (tmp_path / "copy.idx").read_bytes() == (SAMPLES / entry["index_path"]).read_bytes()
