import numpy as np
import pytest

import recordkit as rk
from tests.conversion.helpers import records_in, reviews
from tests.needs import need_module

pytestmark = pytest.mark.filterwarnings("error")
RECORDS = reviews(10)


@pytest.fixture
def dataset(tmp_path):
    return rk.open(rk.convert(RECORDS, tmp_path / "in.rio").output)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.rio"


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_dict_of_columns_is_a_batch(dataset, out, batch_size):
    def columns(batch):
        return {"id": batch["id"].data, "tokens": batch["tokens"], "meta": {"text": batch["text"].tolist()}}

    summary = rk.convert(dataset.stream(batch_size=batch_size).map(columns), out, types={"id": "uint8"})
    assert records_in(out) == [{"id": r["id"], "tokens": r["tokens"], "meta": {"text": r["text"]}} for r in RECORDS]
    assert summary.schema["id"] == "uint8"


def test_map_may_drop_records_and_return_one_array(dataset, out):
    rk.convert({"late": dataset.stream(batch_size=4).map(lambda batch: batch["id"].data[batch["id"].data > 5])}, out)
    assert records_in(out) == [{"late": number} for number in range(6, 10)]


def test_a_dict_of_single_values_is_a_record(dataset, out):
    rk.convert(dataset.stream(batch_size=4).map(lambda batch: {"total": batch["id"].data.sum()}), out)
    assert records_in(out) == [{"total": 6}, {"total": 22}, {"total": 17}]


def test_a_batch_of_one_may_become_a_record_of_sequences(dataset, out):
    rk.convert(dataset[2:4].stream(batch_size=1).map(lambda batch: {"tokens": batch["tokens"].data}), out)
    assert records_in(out) == [{"tokens": record["tokens"]} for record in RECORDS[2:4]]


@pytest.mark.parametrize("other", ["one value", np.zeros(7)])
def test_a_dict_of_unequal_columns_is_warned_of(dataset, out, other):
    with pytest.warns(rk.RecordKitWarning, match="each batch becomes one record"):
        summary = rk.convert(dataset.stream(batch_size=4).map(lambda batch: {"id": batch["id"].data, "x": other}), out)
    assert summary.records == 3


def test_columns_that_are_equal_only_at_first_are_refused(dataset, out):
    with pytest.raises(rk.RecordKitError, match="not for batch 2"):
        rk.convert(dataset.stream(batch_size=4).map(lambda batch: {"id": batch["id"].data, "x": np.zeros(4)}), out)
    assert not out.exists()


@pytest.mark.filterwarnings("default")
def test_a_stream_for_pytorch_is_refused(dataset, out):
    need_module("torch")
    with pytest.raises(rk.RecordKitError, match="the stream itself"):
        rk.convert(dataset.stream(batch_size=4).to_torch(), out)


@pytest.mark.parametrize(("batch_size", "length"), [(4, 3), (4, 8), (5, 8)])
def test_what_may_be_a_summary_of_each_batch_is_warned_of(dataset, out, batch_size, length):
    stream = dataset.stream(batch_size=batch_size)
    with pytest.warns(rk.RecordKitWarning, match=f"arrays of length {length} from batches of another size"):
        assert rk.convert(stream.map(lambda _: {"mean": np.ones(length)}), out).records == length * len(stream)
    rk.convert(stream.map(lambda _: rk.Batch({"mean": np.ones(length)})), out, overwrite=True)
    rk.convert(stream.map(lambda _: {"mean": np.ones(length)[None]}), out, overwrite=True)
    assert records_in(out) == [{"mean": [1] * length}] * len(stream)


@pytest.mark.parametrize("batch_size", [4, 5])
@pytest.mark.parametrize("rows", [lambda ids: ids[:2], lambda ids: ids.repeat(3)])
def test_dropping_or_repeating_records_is_no_summary(dataset, out, batch_size, rows):
    stream = dataset.stream(batch_size=batch_size).map(lambda batch: {"id": rows(batch["id"].data)})
    rk.convert(stream, out)
    assert records_in(out) == [{"id": number} for columns in stream for number in columns["id"]]
