import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordkit as rk
from tests.builders import flat, ids, numbered, record, write_records

bounds = st.none() | st.integers(-220, 220)
slices = st.builds(slice, bounds, bounds, st.none() | st.integers(1, 30))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    for number, (count, first) in enumerate([(90, 0), (0, 90), (110, 90)]):
        numbered(folder / f"part-{number + 9}.rio", count, first)
    return rk.open(folder)


def numbers(dataset):
    return [item["id"] for item in dataset]


def test_a_record_has_arrays_for_sequences_of_numbers_and_plain_values_otherwise(tmp_path):
    written = {"tokens": [1, 2], "label": 3, "meta": {"text": "é", "tags": ["a"], "none": None}, "pages": [[1], []]}
    found = rk.open(write_records(tmp_path / "a.rio", [written]))[-1]
    assert (found["tokens"].dtype, found["tokens"].tolist(), type(found["label"])) == (np.int64, [1, 2], int)
    assert (found["meta"], [page.tolist() for page in found["pages"]]) == (written["meta"], [[1], []])


def test_changing_a_record_does_not_change_the_dataset(dataset):
    dataset[3]["tokens"][:] = 0
    assert dataset[3]["tokens"].tolist() == record(3)["tokens"]


@given(st.lists(st.integers(-200, 199), max_size=40))
def test_take_gives_those_records_in_that_order(dataset, indices):
    assert ids([dataset.take(indices)]) == [[index % 200 for index in indices]]


@pytest.mark.parametrize("read", [lambda d: d[200], lambda d: d[-201], lambda d: d.take([0, 200])])
def test_an_index_out_of_range_is_both_kinds_of_error(dataset, read):
    with pytest.raises(IndexError, match="200 records") as caught:
        read(dataset)
    assert isinstance(caught.value, rk.RecordKitError)


@given(slices, slices)
def test_slices_of_slices_behave_as_those_of_a_list(dataset, outer, inner):
    view, expected = pickle.loads(pickle.dumps(dataset[outer][inner])), list(range(200))[outer][inner]
    assert numbers(view) == [view[index]["id"] for index in range(len(view))] == expected
    assert ids([view.take(range(len(view)))]) == [expected]
    assert sorted(flat(ids(view.stream(batch_size=7, shuffle=True, window=700)))) == expected


@given(st.lists(st.integers(0, 9), min_size=1, max_size=4).filter(any), st.integers(0, 9), slices)
def test_a_split_has_every_record_once_in_parts_of_the_right_size(dataset, shares, seed, within):
    whole = dataset[within]
    parts = whole.split([share / sum(shares) for share in shares], seed=seed)
    assert sorted(flat(map(numbers, parts))) == numbers(whole)
    for part, share in zip(parts, shares, strict=True):
        assert abs(len(part) - len(whole) * share / sum(shares)) <= 1
        assert numbers(part[1:]) == flat(ids(part.stream(max_tokens=30)))[1:] == sorted(numbers(part))[1:]


@pytest.mark.parametrize("chunk_bytes", [1, 256, 1 << 20])
def test_a_split_is_random_and_follows_its_seed(tmp_path, chunk_bytes):
    dataset = numbered(tmp_path / "a.rio", 200, chunk_bytes=chunk_bytes)
    first, again, other = (numbers(dataset.split([0.8, 0.2], seed=seed)[1]) for seed in (0, 0, 1))
    assert first == again and len(first) == 40 and len(set(first) & set(other)) < 20
    assert {number // 50 for number in first} == {0, 1, 2, 3}


@pytest.mark.parametrize("fractions", [[0.5, 0.4], [1.5, -0.5], [], 0.5])
def test_fractions_must_add_up(dataset, fractions):
    with pytest.raises(rk.RecordKitError, match="fractions"):
        dataset.split(fractions)


def test_columns_select_and_types_convert(tmp_path):
    path = write_records(tmp_path / "a.rio", [{"a": [1, 2], "meta": {"b": n, "c": "x"}} for n in (1, 300)])
    assert rk.open(path, columns=["meta"]).take([0]).tolist() == [{"meta": {"b": 1, "c": "x"}}]
    assert rk.open(path, columns="a", types={"a": "uint8[2]"}).take([0, 1])["a"].shape == (2, 2)
    with pytest.raises(rk.RecordKitError, match=r"a\.rio, record 1, field 'meta\.b'.*300"):
        list(rk.open(path, types={"meta.b": "uint8"}).stream(batch_size=1))
    with pytest.raises(rk.RecordKitError, match=r"Did you mean 'meta\.b'"):
        rk.open(path, columns=["meta.bb"])


def test_files_with_different_schemas_open_as_one(tmp_path):
    write_records(tmp_path / "a.rio", [{"x": 1}], metadata={"same": 1, "differs": 1})
    write_records(tmp_path / "b.rio", [{"y": ["late"], "x": 0.5}], metadata={"same": 1, "differs": 2})
    dataset = rk.open(tmp_path / "*.rio")
    assert (list(dataset), dataset.metadata) == ([{"x": 1.0, "y": None}, {"x": 0.5, "y": ["late"]}], {"same": 1})
    write_records(tmp_path / "c.rio", [{"x": "text"}])
    with pytest.raises(rk.RecordKitError, match=r"(?s)(?=.*[ab]\.rio)(?=.*c\.rio)"):
        rk.open(tmp_path)


@pytest.mark.parametrize(("name", "said"), [("none.rio", "none.rio"), ("empty.rio", "empty"), ("folder", "no data")])
def test_what_is_not_a_dataset_is_explained(tmp_path, name, said):
    (tmp_path / "empty.rio").touch()
    (tmp_path / "folder").mkdir()
    with pytest.raises(rk.RecordKitError, match=said):
        rk.open(tmp_path / name)


def test_a_mix_needs_the_same_fields_in_any_order(tmp_path, dataset):
    numbered(tmp_path / "a.rio", 10, first=1000)
    swapped = rk.open(tmp_path / "a.rio", columns=["tokens", "id"])
    assert flat(ids(rk.mix([dataset, swapped], [1, 1], epoch_size=4).stream(batch_size=3))) == [0, 1000, 1, 1001]
    with pytest.raises(rk.RecordKitError, match=r"'tokens' is int32\[\*\] in dataset 0, but missing in dataset 1"):
        rk.mix([dataset, rk.open(tmp_path / "a.rio", columns=["id"])])
    with pytest.raises(rk.RecordKitError, match="no records"):
        rk.mix([dataset, dataset[:0]], [1, 1])


@pytest.mark.parametrize("index", [slice(0.8 * 61), slice("a", None), slice(None, None, 0), slice(None, None, -1)])
def test_a_slice_that_cannot_be_taken_is_explained(dataset, index):
    with pytest.raises(rk.RecordKitError, match="slice"):
        dataset[index]


def test_a_step_may_pass_the_end(dataset):
    assert numbers(dataset[3 :: 10**30]) == [3]


def test_a_set_of_paths_has_the_same_order_in_every_process(tmp_path):
    paths = {str(write_records(tmp_path / f"{number}.rio", [record(number)])) for number in range(1, 10)}
    assert numbers(rk.open(paths)) == list(range(1, 10))


def test_an_open_file_or_a_dict_is_not_taken_for_a_list_of_paths(tmp_path):
    with open(write_records(tmp_path / "a.rio", [record(1)]), "rb") as file:
        for wrong in file, {"train": file.name}:
            with pytest.raises(rk.RecordKitError, match="A path is"):
                rk.open(wrong)


def test_metadata_keeps_a_nan(tmp_path):
    paths = [write_records(tmp_path / f"{n}.rio", [{"x": 1}], metadata={"mean": np.nan, "n": n}) for n in range(2)]
    assert str(rk.open(paths).metadata) == "{'mean': nan}"


def test_files_whose_labels_mean_different_classes_are_warned_of(tmp_path):
    for name, classes in [("a", ["cat", "dog"]), ("b", ["dog"])]:
        write_records(tmp_path / f"{name}.rio", [{"label": 0}], metadata={"class_names": classes})
    with pytest.warns(rk.RecordKitWarning, match=r"a\.rio and .*b\.rio have different class_names"):
        assert rk.open(tmp_path).metadata == {}


def test_a_glob_that_takes_in_a_manifest_is_pointed_to_the_folder(tmp_path):
    rk.convert([{"x": 1}], tmp_path / "shards", shard_size="1MB")
    with pytest.raises(rk.RecordKitError, match="Name that folder"):
        rk.open(tmp_path / "shards" / "*")
