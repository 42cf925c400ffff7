import gzip
import io
import struct

import numpy as np
import pytest

import recordkit as rk
from recordkit.conversion.sources import arrays
from tests.conversion.helpers import converted, records_in

IMAGES = np.arange(7 * 6, dtype=np.uint8).reshape(7, 2, 3)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch, tmp_path):
    monkeypatch.setattr(arrays, "BATCH_BYTES", 16)
    monkeypatch.chdir(tmp_path)


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def idx(array, code=0x08):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("array", "type"),
    [
        (IMAGES, "uint8[2,3]"),
        (np.asfortranarray(IMAGES), "uint8[2,3]"),
        (np.arange(5, dtype=">f4"), "float32"),
        (np.array(["a", "héé", ""]), "string"),
        (np.array(["2024-02-29"], "M8[D]"), "datetime64[D]"),
        (IMAGES[:0], "uint8[2,3]"),
    ],
)
def test_npy(tmp_path, array, type, compress):
    (tmp_path / "in").write_bytes(compress(npy(array)))
    assert rk.convert("in", "a.rio").schema == {"data": type}
    assert [record["data"] for record in records_in("a.rio")] == array.tolist()


def test_a_structured_array_gives_its_members():
    np.save("in.npy", np.array([(1, [2, 3]), (4, [5, 6])], [("id", "i2"), ("x", "f4", 2)]))
    rk.convert("in.npy", "a.rio")
    assert records_in("a.rio") == [{"id": 1, "x": [2, 3]}, {"id": 4, "x": [5, 6]}]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_arrays_are_fields_and_single_values_are_metadata(save):
    save("in.npz", x=IMAGES, y=np.arange(7), x_test=IMAGES[:2], rate=16000)
    with pytest.raises(rk.RecordKitError, match=r"x has 7, y has 7, x_test has 2.*--columns"):
        rk.convert("in.npz", "a.rio")
    rk.convert("in.npz", "a.rio", columns=["y", "x"])
    assert records_in("a.rio") == [{"y": n, "x": image} for n, image in enumerate(IMAGES.tolist())]
    save("in.npz", y=np.arange(7), rate=16000)
    assert rk.convert("in.npz", "b.rio").metadata == {"rate": 16000}


def test_idx_files_join_as_mnist_does(tmp_path):
    (tmp_path / "images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES)))
    (tmp_path / "labels-idx1").write_bytes(idx(np.arange(7, dtype=">i4"), 0x0C))
    summary = rk.convert(["image=images-idx3-ubyte.gz", "label=labels-idx1"], "a.rio", types={"label": "int64"})
    assert summary.schema == {"image": "uint8[2,3]", "label": "int64"}
    assert records_in("a.rio") == [{"image": image, "label": n} for n, image in enumerate(IMAGES.tolist())]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npy(IMAGES)[:-7], "cut short: it ends in record 5 of 7"),
        (npy(np.asfortranarray(IMAGES))[:-1], "cut short"),
        (npy(IMAGES) * 2, "goes on after the 7 records"),
        (npy(IMAGES)[:30], "not a NumPy array"),
        (npy(IMAGES)[:9], "not a NumPy array"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "header of 4,294,967,295 bytes, beyond the limit"),
        (npy(np.array([{}, []], object)), "pickled objects"),
        (npy(np.float32(1)), "single value"),
        (idx(IMAGES)[:-1], "cut short"),
        (struct.pack(">HBB3I", 0, 8, 3, 1, 1 << 31, 1 << 31), "limit of 512 MiB"),
        (struct.pack(">HBBI", 0, 8, 1, (1 << 32) - 1), "cut short"),
    ],
)
def test_bad_arrays_are_refused_and_leave_nothing(tmp_path, content, message):
    (tmp_path / "in").write_bytes(content)
    with pytest.raises(rk.RecordKitError, match=f"^in.*{message}"):
        rk.convert("in", "a.rio")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_a_flipped_bit_in_an_npz_is_noticed(tmp_path):
    np.savez("in.npz", x=IMAGES)
    whole = (tmp_path / "in.npz").read_bytes()
    (tmp_path / "in.npz").write_bytes(whole.replace(IMAGES.tobytes(), IMAGES[::-1].tobytes()))
    with pytest.raises(rk.RecordKitError, match=r"in.npz is not an intact"):
        rk.convert("in.npz", "a.rio")


@pytest.mark.filterwarnings("ignore:Stored array in format")
@pytest.mark.parametrize("name", ["in.npy", "in.npz"])
def test_names_beyond_latin_1_at_any_depth(name):
    array = np.array([((1, ([2, 3],)),)], [("日本", [("é\\😀", "i1"), ("語", [("ü", "i2", 2)])])])
    np.save(name, array) if name == "in.npy" else np.savez(name, a=array)
    rk.convert(name, "a.rio")
    record = {"日本": {"é\\😀": 1, "語": {"ü": [2, 3]}}}
    assert records_in("a.rio") == [record if name == "in.npy" else {"a": record}]


def test_an_array_with_hundreds_of_members():
    names = [f"feature_{n}" for n in range(700)]
    np.save("in.npy", np.arange(700, dtype="<i4").view([(name, "<i4") for name in names]))
    rk.convert("in.npy", "a.rio")
    assert records_in("a.rio") == [dict(zip(names, range(700), strict=True))]


def test_a_single_time_in_an_npz_stays_a_time():
    np.savez("in.npz", y=np.arange(7), at=np.datetime64("2024-02-29T12:00:00.000000001"))
    assert rk.convert("in.npz", "a.rio").metadata == {"at": "2024-02-29T12:00:00.000000001"}


def test_the_advice_for_pickled_objects_works():
    np.savez("in.npz", x=np.array([[1], [2, 3]], object), y=np.arange(2))
    with pytest.raises(rk.RecordKitError, match=r"np.load\(path, allow_pickle=True\) and give rk.convert"):
        rk.convert("in.npz", "a.rio")
    rk.convert(dict(np.load("in.npz", allow_pickle=True)), "a.rio")
    assert records_in("a.rio") == [{"x": [1], "y": 0}, {"x": [2, 3], "y": 1}]
    np.save("in.npy", np.array([[1], [2, 3]], object))
    rk.convert(np.load("in.npy", allow_pickle=True), "b.rio")
    assert records_in("b.rio") == [{"data": [1]}, {"data": [2, 3]}]


def test_a_type_with_no_counterpart_is_refused_with_a_remedy(tmp_path):
    array = np.array([b"a\0", b"\xff\1"], "V2")
    np.save(path := tmp_path / "a.npy", array)
    with pytest.raises(rk.RecordKitError, match=r"V2.*view\(np.uint8\)"):
        converted(path, tmp_path)
    np.save(path, array[:, None].view(np.uint8))
    assert converted(path, tmp_path) == [{"data": [97, 0]}, {"data": [255, 1]}]


def test_the_advice_for_a_pickled_dict_works(tmp_path):
    np.save(path := tmp_path / "a.npy", {"x": np.arange(2)})
    with pytest.raises(rk.RecordKitError, match=r"item\(\)"):
        converted(path, tmp_path)
    assert converted(np.load(path, allow_pickle=True).item(), tmp_path) == [{"x": 0}, {"x": 1}]


def test_a_sparse_matrix_is_not_taken_for_columns(tmp_path):
    np.savez(path := tmp_path / "a.npz", indices=[1, 0], indptr=[0, 2], format=b"csr", shape=[1, 2], data=[0.5, 1.5])
    with pytest.raises(rk.RecordKitError, match="load_npz"):
        converted(path, tmp_path)
