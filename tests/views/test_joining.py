import pytest

import recordkit as rk
from tests.builders import write_records
from tests.views.model import corpus, listed


def scores(path, ids, **options):
    return rk.open(
        write_records(path, [{"score": n / 4, "id": n, "title": f"é{n}"} for n in ids], **options),
        columns=options.get("types"),
    )


@pytest.mark.parametrize("key", [{"id": "int16"}, {"id": "float64"}, {"title": "string"}])
def test_a_key_is_checked_in_any_type_and_kept_once(corpus_of, tmp_path, key):
    (name,), types = key, {"score": "float32", **key}
    joined = corpus_of(120).join(scores(tmp_path / "a.rio", range(120), types=types), check=name)
    assert joined.schema == {**corpus_of(120).schema, "score": "float32"}
    assert listed(joined) == [record | {"score": record["id"] / 4} for record in listed(corpus_of(120))]
    swapped = scores(tmp_path / "b.rio", [*range(117), 119, 118, 117], types=types)
    with pytest.raises(rk.RecordKitError, match=f"record 117 has {name}=.*117.* and .*119.* 2 differ"):
        corpus_of(120).join(swapped, check=name)


@pytest.mark.parametrize(
    ("records", "check", "message"),
    [
        ([{"x": 1}] * 8, None, "has 9 and the other 8"),
        ([{"id": 1}] * 9, None, "Both datasets have 'id'.*check='id'"),
        ([{"id": 1, "label": 1}] * 9, "id", "Both datasets have 'label'"),
        ([{"label": {"x": 1}}] * 9, None, "Both datasets have 'label'"),
        ([{"x": 1}] * 9, "id", r"the other has \['x'\]"),
    ],
)
def test_sides_that_do_not_fit_are_refused(corpus_of, tmp_path, records, check, message):
    with pytest.raises(rk.RecordKitError, match=message):
        corpus_of(9).join(rk.open(write_records(tmp_path / "a.rio", records)), check)


def test_metadata_is_merged_and_a_conflict_is_told(tmp_path):
    left = corpus(tmp_path / "a.rio", 3, metadata={"tokenizers": {"tokens": "a"}, "class_names": ["x"]})
    metadata = {"tokenizers": {"ids": "b"}, "class_names": ["y"], "by": "me"}
    right = rk.open(write_records(tmp_path / "b.rio", [{"ids": [1]}] * 3, metadata=metadata))
    with pytest.warns(rk.RecordKitWarning, match=r"'class_names'.*\['y'\]") as caught:
        joined = left.join(right)
    assert joined.metadata == {"tokenizers": {"tokens": "a", "ids": "b"}, "class_names": ["x"], "by": "me"}
    assert len(caught) == 1


def test_chunks_follow_the_bytes_of_both_sides(tmp_path):
    heavy = rk.open(write_records(tmp_path / "a.rio", [{"x": bytes(100_000)}] * 120, 512 << 10))
    light = rk.open(write_records(tmp_path / "b.rio", [{"y": 1}] * 120, 512 << 10))
    assert light.join(heavy)._view.counts.tolist() == heavy.join(light)._view.counts.tolist() == [6] * 20 + [0]


def test_a_file_that_cannot_seek_is_filtered_but_not_joined_or_packed(corpus_of, tmp_path):
    dataset = corpus(tmp_path / "a.tfrecord.gz", 9, metadata=None)
    (batch,) = dataset.filter(lambda batch: batch["id"].data > 6).stream(batch_size=9)
    assert batch["id"].tolist() == [[7], [8]]
    for make in (lambda: dataset.join(corpus_of(9)), lambda: dataset.pack(50, "tokens")):
        with pytest.raises(rk.RecordKitError, match="recordkit convert"):
            make()
