import re

import pytest

import recordkit as rk
from tests.conversion.helpers import contents, converted, make_files, quoted_in, records_in, tar, write_lines

pytestmark = pytest.mark.filterwarnings("error::recordkit.RecordKitWarning")

PETS = {f"{kind}/{n}.jpg": b"\xff\xd8\xff" + f"{kind} {n}".encode() for kind in ("dog", "cat") for n in range(20)}


def test_an_image_folder_gives_labels_class_names_and_untouched_bytes_in_a_seeded_order(tmp_path):
    make_files(
        tmp_path / "in", PETS | {".DS_Store": b"x", "cat/._1.jpg": b"x", "README.md": b"x", "__MACOSX/a.jpg": b"x"}
    )
    summary = rk.convert(tmp_path / "in", tmp_path / "a.rio")
    records = records_in(tmp_path / "a.rio")
    assert summary.metadata == {"class_names": ["cat", "dog"]}
    assert {record["path"]: record["image"] for record in records} == PETS
    assert all(record["path"].startswith(["cat", "dog"][record["label"]]) for record in records)
    assert 4 <= sum(record["label"] for record in records[:20]) <= 16
    rk.convert(str(tmp_path / "in" / "[cd]*" / "*.jpg"), tmp_path / "b.rio")
    assert (tmp_path / "a.rio").read_bytes() == (tmp_path / "b.rio").read_bytes()


@pytest.mark.parametrize("glob", ["", "*.png"])
@pytest.mark.parametrize("shuffle", [None, 0])
def test_joined_images_stay_with_their_partners(tmp_path, glob, shuffle):
    folder = make_files(tmp_path / "in", {f"{n}.png": b"%d" % n for n in range(100)})
    labels = write_lines(tmp_path / "labels.jsonl", [{"n": n} for n in range(100)])
    rk.convert([f"x={folder / glob}", f"n={labels}"], tmp_path / "a.rio", shuffle=shuffle)
    assert sorted((r["n"], int(r["x"]["image"])) for r in records_in(tmp_path / "a.rio")) == [
        (n, n) for n in range(100)
    ]


def test_labels_in_another_order_than_their_images_are_reported(tmp_path):
    folder = make_files(tmp_path / "in", {f"{n}.png": b"%d" % n for n in range(12)})

    def joined(numbers, name="images/{}.png"):
        labels = write_lines(tmp_path / "labels.jsonl", [{"file": name.format(n), "n": n} for n in numbers])
        return [(int(r["x"]["image"]), r["meta"]["n"]) for r in converted({"x": folder, "meta": labels}, tmp_path)]

    with pytest.warns(rk.RecordKitWarning, match="line 3: 'images/10.png' is joined to '2.png'.* 10 records have"):
        joined(sorted(range(12), key=str))
    assert joined(range(12)) == joined(range(12), "{}_mask.png") == [(n, n) for n in range(12)]


def test_class_numbers_agree_across_folders(tmp_path):
    make_files(tmp_path, {"a/dog/1.png": b"1", "b/cat/_DSC2.PNG": b"2", "b/dog/more/3.png": b"3"})
    rk.convert([tmp_path / "a", tmp_path / "b"], tmp_path / "a.rio")
    assert {r["image"]: r["label"] for r in records_in(tmp_path / "a.rio")} == {b"1": 1, b"2": 0, b"3": 1}


def test_a_flat_folder_has_no_labels_and_other_files_are_reported(tmp_path):
    make_files(tmp_path / "in", {"1.png": b"1", "2.png": b"2", "labels.csv": b"a"})
    with pytest.warns(rk.RecordKitWarning, match=r"left out, 1 in all.*labels.csv"):
        assert rk.convert(tmp_path / "in", tmp_path / "a.rio").schema == {"image": "bytes", "path": "string"}


def test_split_folders_are_not_taken_for_classes(tmp_path):
    make_files(tmp_path / "in", {"train/cat/1.png": b"1", "val/cat/2.png": b"2"})
    with pytest.raises(rk.RecordKitError, match=r"splits train, val.*in/train'"):
        rk.convert(tmp_path / "in", tmp_path / "a.rio")


def test_an_empty_image_is_a_bad_row(tmp_path):
    make_files(tmp_path / "in", {"cat/1.png": b"1", "cat/2.png": b""})
    with pytest.raises(rk.RecordKitError, match=r"2.png: the file is empty"):
        rk.convert(tmp_path / "in", tmp_path / "a.rio")
    summary = rk.convert(tmp_path / "in", tmp_path / "a.rio", bad_rows=tmp_path / "bad")
    assert (summary.records, summary.bad_rows) == (1, 1)


def test_images_go_back_to_their_folders(tmp_path):
    rk.convert(make_files(tmp_path / "in", PETS), tmp_path / "a.rio")
    summary = rk.convert(tmp_path / "a.rio", tmp_path / "out", format="files")
    assert contents(tmp_path / "out") == PETS
    assert (len(summary.files), summary.output_bytes) == (40, sum(map(len, PETS.values())))


def test_a_folder_of_data_files_is_read_in_natural_order(tmp_path):
    make_files(tmp_path / "in", {"_SUCCESS": b"", ".hidden.jsonl": b"x", "sub/README": b"x"})
    for name, n in (("licenses-10.jsonl", 1), ("licenses-2.jsonl", 0), ("sub/_more.jsonl", 2)):
        write_lines(tmp_path / "in" / name, [{"n": n}])
    with pytest.warns(rk.RecordKitWarning, match=r"1 in all: \S*hidden.jsonl"):
        rk.convert(tmp_path / "in", tmp_path / "a.rio")
    assert records_in(tmp_path / "a.rio") == [{"n": 0}, {"n": 1}, {"n": 2}]
    assert rk.convert(tmp_path / "in" / "*", tmp_path / "b.rio").records == 3


@pytest.mark.parametrize(
    ("files", "message"),
    [({"a.jsonl": b"{}", "b.csv": b"x"}, r"several kinds.*in/\*\.csv"), ({"_SUCCESS": b""}, "holds no data files")],
)
def test_a_folder_that_is_not_one_dataset_is_refused(tmp_path, files, message):
    with pytest.raises(rk.RecordKitError, match=message):
        rk.convert(make_files(tmp_path / "in", files), tmp_path / "a.rio")


@pytest.mark.parametrize(
    ("name", "example"), [("{}.jsonl", "train*"), ("{}/0.jsonl", "train"), ("data/json-{}-0.jsonl", "data/json-train*")]
)
def test_splits_are_mixed_only_on_request(tmp_path, name, example):
    folder = make_files(tmp_path / "in", {name.format(split): b'{"a": 1}' for split in ("train", "test")})
    with pytest.raises(rk.RecordKitError, match="splits test, train") as refusal:
        rk.convert(folder, tmp_path / "a.rio")
    one, both = str(refusal.value).split("'")[1::2]
    assert one == f"{folder}/{example}"
    assert [rk.convert(glob, tmp_path / "a.rio", overwrite=True).records for glob in (one, both)] == [1, 2]


def test_a_class_may_be_called_train(tmp_path):
    make_files(tmp_path / "in", {"train/1.jfif": b"1", "test tube/2.png": b"2", "train/desktop.ini": b"x"})
    assert rk.convert(tmp_path / "in", tmp_path / "a.rio").metadata == {"class_names": ["test tube", "train"]}


def test_a_folder_around_the_classes_is_pointed_out(tmp_path):
    make_files(tmp_path / "in" / "pets", PETS)
    with pytest.warns(rk.RecordKitWarning, match=r"only class is 'pets'.*in/pets"):
        rk.convert(tmp_path / "in", tmp_path / "a.rio")


@pytest.mark.parametrize("glob", ["", "*", "*/*/*.*"])
@pytest.mark.parametrize(("name", "content"), [("p.jsonl", b'{"a": 1, "b": 2}'), ("p.csv", b"a,b\n1,2\n")])
def test_folder_names_give_columns_in_any_format(tmp_path, glob, name, content):
    places = ["n=1/zip=007", "n=2/zip=12", "n=__HIVE_DEFAULT_PARTITION__/zip=a%2Fb"]
    make_files(tmp_path / "run=0", {f"{place}/{name}": content for place in places})
    rk.convert(tmp_path / "run=0" / glob, tmp_path / "a.rio")
    expected = [{"a": 1, "b": 2, "n": n, "zip": zip} for n, zip in ((1, "007"), (2, "12"), (None, "a/b"))]
    assert records_in(tmp_path / "a.rio") == expected


def test_a_saved_dataset_with_no_files_is_refused(tmp_path):
    with pytest.raises(rk.RecordKitError, match="saved with no records"):
        rk.convert(make_files(tmp_path / "in", {"state.json": b'{"_data_files": []}'}), tmp_path / "a.rio")


def test_one_class_folder_is_not_a_column_of_all_images(tmp_path):
    make_files(tmp_path / "in", {"pet=cat/1.png": b"1", "pet=dog/2.png": b"2"})
    assert list(rk.convert(tmp_path / "in" / "*" / "*.png", tmp_path / "a.rio").schema) == ["image", "label", "path"]


def test_what_tools_leave_beside_data_gets_no_warning(tmp_path):
    litter = ["_SUCCESS", "._SUCCESS.crc", ".a.csv.crc", "_committed_7", "README.md", ".gitattributes", ".git/a.json"]
    folder = make_files(tmp_path / "in", {"a.csv": b"n\n1\n", "a.idx": b"0"} | dict.fromkeys(litter, b"x"))
    assert converted(folder, tmp_path) == converted(folder / "*", tmp_path) == [{"n": 1}]


@pytest.mark.parametrize(
    "name", ["story.md", "other.idx", "_more", ".ipynb_checkpoints/a.txt", "_temporary/0/part-0.txt", ".b.txt"]
)
def test_any_other_file_that_is_left_out_is_reported(tmp_path, name):
    folder = make_files(tmp_path / "in", {"a.txt": b"a", name: b"b"})
    with pytest.warns(rk.RecordKitWarning, match=f"left out, 1 in all: {folder / name}. .* its own path"):
        assert converted(folder, tmp_path) == [{"text": "a"}]
    assert converted([folder, folder / name], tmp_path, input_format="text") == [{"text": "a"}, {"text": "b"}]


def test_a_star_and_a_folder_of_shards_report_what_they_leave_out(tmp_path):
    with pytest.warns(rk.RecordKitWarning, match=r"1 in all: \S*b.md"):
        converted(make_files(tmp_path / "in", {"a.txt": b"a", "b.md": b"b"}) / "*", tmp_path)
    rk.convert([{"n": 1}], tmp_path / "shards", shard_size=1000)
    assert converted(tmp_path / "shards", tmp_path) == [{"n": 1}]
    with pytest.warns(rk.RecordKitWarning, match=r"1 in all: \S*more.jsonl"):
        converted(make_files(tmp_path / "shards", {"more.jsonl": b"{}"}), tmp_path)


def test_an_output_in_the_folder_is_not_reported_as_left_out(tmp_path):
    folder = make_files(tmp_path / "in", PETS)
    for _ in range(2):
        assert rk.convert(folder, folder / "shards", shard_size=1000, overwrite=True).records == 40


def test_captions_beside_images_are_named_first(tmp_path):
    others = dict.fromkeys(["a.xml", "b.xml", "c.xml", "labels.lst", "captions.jsonl"], b"x")
    with pytest.warns(rk.RecordKitWarning, match=r"5 in all: \S*captions.jsonl, \S*a.xml, \S*b.xml and others"):
        assert len(converted(make_files(tmp_path / "in", PETS | others), tmp_path)) == 40


def test_splits_among_other_files_are_mixed_with_a_warning(tmp_path):
    folder = make_files(tmp_path / "in", {f"{name}.txt": name.encode() for name in ("train", "test", "submission")})
    with pytest.warns(rk.RecordKitWarning, match="splits test, train, which are mixed") as caught:
        everything = converted(folder, tmp_path)
    assert [converted(glob, tmp_path) for glob in quoted_in(caught[0].message)] == [[{"text": "train"}], everything]


def test_the_globs_for_several_kinds_reach_every_depth(tmp_path):
    files = {"k=1/a.csv": b"n\n1\n", "k=2/a.csv": b"n\n2\n", "notes.txt.gz": b"note"}
    with pytest.raises(rk.RecordKitError, match="several kinds") as refusal:
        converted(make_files(tmp_path / "in", files), tmp_path)
    tables, notes = (converted(glob, tmp_path) for glob in quoted_in(refusal.value))
    assert (tables, notes) == ([{"n": 1, "k": 1}, {"n": 2, "k": 2}], [{"text": "note"}])


def test_joined_inputs_that_clash_or_grow_name_a_way_that_works(tmp_path):
    keys = write_lines(tmp_path / "keys.jsonl", [{"a": 1}, {"a": 2}])
    parts = make_files(tmp_path / "parts", {"0.csv": b"n\n1\n", "1.csv": b"n,m\n2,3\n"})
    with pytest.raises(rk.RecordKitError, match="Convert it by itself first"):
        converted([str(keys), f"b={parts}"], tmp_path)
    rk.convert(parts, whole := tmp_path / "whole.rio")
    with pytest.raises(rk.RecordKitError, match="Choose another NAME"):
        converted([str(keys), f"a={whole}"], tmp_path)
    assert converted([str(keys), f"b={whole}"], tmp_path)[1] == {"a": 2, "b": {"n": 2, "m": 3}}


@pytest.mark.parametrize(
    ("name", "content", "flag", "value"),
    [
        ("a.csv", b'n\n"1,500"\n', "meta:string", "1,500"),
        ("a.csv", b'n\n"3,4"\n', "meta:int64[*]", [3, 4]),
        ("a.csv", b'n,m\n"1,500",1\n', "meta.n:string", {"n": "1,500", "m": 1}),
        ("a.tar", tar([("1.cls", b"cat")]), "meta.cls:bytes", {"__key__": "1", "cls": b"cat"}),
    ],
    ids=range(4),
)
def test_advice_on_the_types_of_a_joined_input_has_the_joined_name(tmp_path, name, content, flag, value):
    inputs = {"id": [7], "meta": make_files(tmp_path, {name: content}) / name}
    with pytest.raises(rk.RecordKitError, match=f"--type '?{re.escape(flag)}"):
        converted(inputs, tmp_path)
    assert converted(inputs, tmp_path, types=dict([flag.split(":")])) == [{"id": 7, "meta": value}]


def test_a_joined_cell_that_does_not_fit_is_left_out_with_its_partner(tmp_path):
    inputs = {"id": [1, 2], "n": make_files(tmp_path, {"a.csv": b"n\n300\n4\n"}) / "a.csv"}
    assert converted(inputs, tmp_path, types={"n": "int8"}, bad_rows=tmp_path / "bad") == [{"id": 2, "n": 4}]


@pytest.mark.parametrize("other_keys", [{}, {"b": 0}])
def test_the_advice_for_a_joined_input_has_its_name(tmp_path, other_keys):
    mixed = write_lines(tmp_path / "mixed.jsonl", [{"a": value} | other_keys for value in (1, "x")])
    inputs = [f"m={mixed}", str(write_lines(tmp_path / "n.jsonl", [{"n": 1}, {"n": 2}]))]
    with pytest.raises(rk.RecordKitError, match=r"--type m\.a:json"):
        converted(inputs, tmp_path)
    last = converted(inputs, tmp_path, types={"m.a": "json"})[1]
    assert last == {"m": {"a": "x"} | other_keys, "n": 2}
