import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordkit as rk
from tests.conversion.helpers import converted, make_files, read_lines, records_in

pytestmark = pytest.mark.filterwarnings("error")
ANIMALS = ["cat", "dog", "fox"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def folder(tmp_path, name, classes):
    return make_files(tmp_path / name, {f"{each}/1.jpg": each.encode() for each in classes})


def labels(path):
    return {record["image"].decode(): record["label"] for record in records_in(path)}


@given(st.lists(st.lists(st.none() | st.text(max_size=2), max_size=3) | st.none(), min_size=1, max_size=9))
def test_the_numbers_are_places_among_the_sorted_names(tmp_path_factory, tags):
    path = tmp_path_factory.mktemp("classes") / "a.rio"
    batches = [rk.Batch({"tags": rk.LoDTensor.from_list([each], "string[*]")}) for each in tags]
    names = rk.convert(batches, path, classes="tags").metadata["tags_class_names"]
    assert names == sorted({tag for each in tags for tag in each or () if tag is not None})
    numbers = [each and [None if tag is None else names.index(tag) for tag in each] for each in tags]
    assert [record["tags"] for record in records_in(path)] == numbers


@pytest.mark.parametrize(
    ("types", "names", "type"),
    [
        ({}, ["-1", "2", "10"], "int64"),
        ({"label": "uint8"}, ["-1", "2", "10"], "uint8"),
        ({"l*": "string"}, ["-1", "10", "2"], "int64"),
    ],
)
def test_numbers_are_names_too_also_from_a_pipe(types, names, type):
    summary = rk.convert(
        io.BytesIO(b"label,x\n10,0\n-1,0\n2,0\n"), "a.rio", classes="label", types=types, input_format="csv"
    )
    assert (summary.metadata["class_names"], summary.schema["label"]) == (names, type)
    assert [names[record["label"]] for record in records_in("a.rio")] == ["10", "-1", "2"]


@pytest.mark.parametrize(
    "options",
    [
        {"classes": "label=train.rio"},
        {"classes": {"label": ANIMALS}},
        {"metadata": {"class_names": ANIMALS}},
        {"classes": "label", "metadata": {"class_names": ANIMALS}},
    ],
)
def test_a_validation_set_that_lacks_a_class_keeps_the_numbers(tmp_path, options):
    rk.convert(folder(tmp_path, "train", ANIMALS), "train.rio", classes="label")
    rk.convert(folder(tmp_path, "val", ["cat", "fox"]), "plain.rio")
    assert labels("plain.rio") == {"cat": 0, "fox": 1}
    for inputs in "val", "plain.rio", "val/*/*.jpg", ["plain.rio", "train.rio"]:
        assert rk.convert(inputs, "val.rio", overwrite=True, **options).metadata == {"class_names": ANIMALS}
        assert labels("val.rio").items() <= labels("train.rio").items()


@pytest.mark.parametrize("options", [{"classes": {"label": ANIMALS}}, {"metadata": {"class_names": ANIMALS}}])
def test_a_name_that_is_not_among_those_given_is_a_bad_row(tmp_path, options):
    with pytest.raises(rk.RecordKitError, match=r"Fox/1\.jpg, field 'label': .* no class 'Fox'. Did you mean 'fox'"):
        rk.convert(folder(tmp_path, "val", ["dog", "Fox"]), "val.rio", **options)
    assert rk.convert("val", "val.rio", bad_rows="bad", **options).records == 1 == len(read_lines(tmp_path / "bad"))
    assert labels("val.rio") == {"dog": 1}


def test_metadata_with_none_of_the_names_renames_the_classes(tmp_path):
    folder(tmp_path, "in", ["n01", "n02", "n03"])
    assert rk.convert("in", "a.rio", metadata={"class_names": ANIMALS}).metadata == {"class_names": ANIMALS}
    assert labels("a.rio") == {"n01": 0, "n02": 1, "n03": 2}
    with pytest.warns(rk.RecordKitWarning, match="3 classes.* --metadata names 2 others"):
        rk.convert("in", "b.rio", metadata={"class_names": ["x", "y"]})


def test_an_append_keeps_the_old_numbers_and_sorts_the_new_ones():
    for names in ["fox", "cat"], ["zebra", "fox", "ant"]:
        summary = rk.convert([{"label": name} for name in names], "shards", append=True, classes="label")
    assert summary.metadata["class_names"] == ["cat", "fox", "ant", "zebra"]
    assert [record["label"] for record in records_in("shards")] == [1, 0, 3, 1, 2]
    with pytest.raises(rk.RecordKitError, match="one label would mean two classes"):
        rk.convert([{"label": "cat"}], "shards", append=True, classes={"label": ANIMALS})


def test_joined_inputs_and_partitions_have_classes_too(tmp_path):
    make_files(tmp_path, {"names.txt": b"fox\ncat\n", "in/kind=b/a.csv": b"x\n1\n", "in/kind=a/a.csv": b"x\n2\n"})
    records = converted(["label=names.txt", "in"], tmp_path, classes=["label", "kind"], shuffle=0)
    assert sorted(tuple(record.values()) for record in records) == [(0, 1, 1), (1, 2, 0)]


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ("lable", "Did you mean 'label'"),
        ("score", "classes are text or whole numbers"),
        ("label=", "as in label or label=train.rio"),
        ("label=plain.rio", "has no class names for 'label'"),
        ({"label": ["a", "a"]}, "twice"),
    ],
)
def test_misuse_is_named(classes, message):
    rk.convert([{"label": "a", "score": 0.5}], "plain.rio")
    with pytest.raises(rk.RecordKitError, match=message):
        rk.convert("plain.rio", "a.rio", classes=classes)


def test_a_class_that_merely_takes_anothers_place_is_not_renamed(tmp_path):
    with pytest.raises(rk.RecordKitError, match="no class 'wolf'"):
        rk.convert(folder(tmp_path, "val", ["cat", "dog", "wolf"]), "val.rio", metadata={"class_names": ANIMALS})


def test_a_bad_row_makes_no_class(tmp_path):
    make_files(tmp_path, {"a": b"", "m.csv": b"file,kind\na,dog\ngone,ghost\na,hen\n"})
    summary = rk.convert("m.csv", "a.rio", load="file", classes="kind", bad_rows="bad", types={"*": "string"})
    assert summary.metadata == {"kind_class_names": ["dog", "hen"]}
    assert [record["kind"] for record in records_in("a.rio")] == [0, 1]


def test_names_that_look_like_other_types_keep_their_meaning(tmp_path):
    for cell in "true", "1.10":
        make_files(tmp_path, {"a.csv": f"label,x\n{cell},1\n".encode()})
        assert converted("a.csv", tmp_path, classes={"label": ["a", cell]}, columns="label") == [{"label": 1}]
    assert converted({"label": [3.0, float("nan"), 1.0]}, tmp_path, classes="label") == [
        {"label": each} for each in (1, None, 0)
    ]
    assert rk.convert({"label": [True, False]}, "b.rio", classes="label").metadata["class_names"] == ["false", "true"]


def test_an_append_gives_no_names_to_numbers_that_had_none():
    rk.convert([{"label": 0}], "shards", append=True)
    with pytest.raises(rk.RecordKitError, match="numbers in 'label' but no class names"):
        rk.convert([{"label": "dog"}], "shards", append=True, classes="label")
