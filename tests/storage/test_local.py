import errno
import os
import pickle
import resource
import shutil
import stat
import subprocess
import sys

import numpy as np
import pytest

import recordkit as rk
from recordkit.errors import StorageError, UsageError
from recordkit.storage import Storage

CONTENT = bytes(range(256)) * 40
storage = Storage()


@pytest.fixture
def path(tmp_path):
    (tmp_path / "train.rio").write_bytes(CONTENT)
    return tmp_path / "train.rio"


def test_ranges_and_streams_give_the_bytes(path):
    file = storage.open(path)
    assert (file.name, file.size, file.is_remote) == (str(path), len(CONTENT), False)
    assert [part.tobytes() for part in file.read_ranges([(9000, 3), (0, 0), (1, 2)])] == [
        CONTENT[9000:9003],
        b"",
        b"\1\2",
    ]
    with file.stream() as stream:
        stream.seek(10)
        assert stream.read() == CONTENT[10:]


def test_a_file_survives_pickling_chdir_and_touch(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    file = pickle.loads(pickle.dumps(storage.open(path.name)))
    monkeypatch.chdir("/")
    os.utime(path, (1, 1))
    assert file.read(5, 3) == CONTENT[5:8]


def test_home_and_file_urls_are_local(path, monkeypatch):
    monkeypatch.setenv("HOME", str(path.parent))
    assert storage.open("~/train.rio").size == storage.open(path.as_uri()).size == len(CONTENT)


def replace(path):
    path.with_name("other").write_bytes(CONTENT[::-1])
    os.replace(path.with_name("other"), path)


@pytest.mark.parametrize("change", [replace, os.unlink, lambda path: os.truncate(path, 100)])
def test_a_changed_file_is_an_error(path, change):
    file = storage.open(path)
    change(path)
    for use in (lambda: file.read(0, 1), file.stream):
        with pytest.raises(StorageError, match="changed since it was opened"):
            use()


def renumber(path, content=CONTENT):
    """Give the name another inode with the same time, as a FUSE mount does once the kernel has forgotten a file."""
    path.with_name("other").write_bytes(content)
    shutil.copystat(path, path.with_name("other"))
    os.replace(path.with_name("other"), path)


def test_a_file_with_a_new_inode_number_has_not_changed(path):
    file = storage.open(path)
    renumber(path)
    assert file.read(5000, 3) == CONTENT[5000:5003]
    renumber(path)
    with file.stream() as stream:
        assert stream.read() == CONTENT


@pytest.mark.parametrize("byte", [0, 5000, len(CONTENT) - 1])
def test_a_new_inode_with_another_time_or_other_ends_has_changed(path, byte):
    file = storage.open(path)
    renumber(path, CONTENT[:byte] + b"?" + CONTENT[byte + 1 :])
    if byte == 5000:
        os.utime(path, (1, 1))
    with pytest.raises(StorageError, match="changed since it was opened"):
        file.read(0, 1)


def test_a_disk_that_cannot_rename_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    for call in ("rename", "replace", "link"):
        monkeypatch.setattr(os, call, refuse)
    with pytest.raises(StorageError, match=r"cannot rename a file.*s3://"):
        storage.create(tmp_path / "a")
    monkeypatch.setattr("tempfile.TemporaryFile", refuse)  # FUSE makes a file nameless by renaming it.
    with pytest.raises(StorageError, match="cannot rename a file"):
        rk.convert([{"a": 1}], tmp_path / "a.parquet")
    assert not os.listdir(tmp_path)


def test_a_file_cut_under_a_stream_does_not_end_cleanly(path):
    with storage.open(path).stream() as stream:
        os.truncate(path, 100)
        with pytest.raises(StorageError, match="changed"):
            stream.read()


def test_a_range_outside_the_file_is_named(path):
    with pytest.raises(StorageError, match=r"byte 10000: 500 bytes are needed, but the file ends at byte 10240"):
        storage.open(path).read_ranges([(0, 1), (10000, 500)])


def test_what_cannot_be_opened_says_why(path):
    with pytest.raises(FileNotFoundError, match=r"Did you mean .*train\.rio\?") as raised:
        storage.open(path.with_name("trian.rio"))
    assert isinstance(raised.value, StorageError)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    os.mkfifo(path.with_name("pipe"))
    for name, cause in [(path.parent, "is a folder"), (path.with_name("pipe"), "a pipe"), (path / "x", "is a file")]:
        for use in (storage.open, lambda name: storage.create(name, overwrite=True)):
            with pytest.raises(StorageError, match=cause):
                use(name)
    for name in ("", "a\0b", None, 3):
        with pytest.raises(UsageError):
            storage.open(name)


def test_an_output_appears_on_commit_with_ordinary_permissions(tmp_path):
    target = tmp_path / "new" / "folder" / ("é" * 120)
    previous = os.umask(0o027)
    try:
        with storage.create(target) as output:
            assert output.write(np.arange(2, dtype="<u2").reshape(1, 2)) == 4
            output.write(np.empty((0, 3)))
            output.write(b"!")
            (temporary,) = target.parent.iterdir()
            assert temporary.name.startswith(".") and temporary.read_bytes() == b"\0\0\1\0!"
    finally:
        os.umask(previous)
    assert list(target.parent.iterdir()) == [target] and output.size == 5
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


@pytest.mark.parametrize("has_links", [True, False])
def test_the_second_of_two_racing_writers_is_refused(tmp_path, monkeypatch, has_links):
    def refuse(*_):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    first, second = storage.create(tmp_path / "a"), storage.create(tmp_path / "a")
    first.write(b"first")
    first.commit()
    for late in (second.commit, lambda: storage.create(tmp_path / "a")):
        with pytest.raises(FileExistsError, match="overwrite"):
            late()
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"first"]


def test_overwriting_goes_through_a_link(path):
    path.with_name("link").symlink_to(path)
    with storage.create(path.with_name("link"), overwrite=True) as output:
        output.write(b"new")
    assert path.read_bytes() == b"new" and path.with_name("link").is_symlink()


def test_ctrl_c_keeps_the_old_file(path):
    with pytest.raises(KeyboardInterrupt), storage.create(path, overwrite=True) as output:
        output.write(b"new")
        raise KeyboardInterrupt
    assert [file.read_bytes() for file in path.parent.iterdir()] == [CONTENT]


def test_a_failed_write_can_never_be_committed(path):
    output = storage.create(path, overwrite=True)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(StorageError, match="another disk"):
            output.write(bytes(1000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pytest.raises(StorageError, match="given up"):
        output.commit()
    assert [file.read_bytes() for file in path.parent.iterdir()] == [CONTENT]


def test_a_forked_child_leaves_the_output_to_its_parent(tmp_path):
    script = """
import os, sys
from recordkit.storage import Storage
with Storage().create(sys.argv[1]) as output:
    output.write(b"before, ")
    if not os.fork():
        sys.exit()
    os.wait()
    output.write(b"after")
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "a"], check=True)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"before, after"]


def test_a_sibling_shares_the_fate_of_its_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(KeyboardInterrupt), storage.create("a.rec") as output:
        output.sibling(".idx").write(b"lost")
        raise KeyboardInterrupt
    assert not os.listdir()
    with storage.create("a.rec") as output:
        output.sibling(".idx").write(b"index")
    with pytest.raises(FileExistsError, match=r"a\.idx"):
        storage.create("a.other").sibling(".idx")
    assert sorted(os.listdir()) == ["a.idx", "a.rec"]
    file = storage.open("a.rec")
    monkeypatch.chdir("/")
    assert (file.sibling(".idx").name, file.sibling(".idx").read(0, 5), file.sibling(".lst")) == (
        "a.idx",
        b"index",
        None,
    )


def test_listing_and_globbing_are_in_natural_order(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    for name in ("part-10", "part-2", "a[1]", "sub/part-1"):
        (tmp_path / name).touch()

    def names(paths):
        return [os.path.relpath(path, tmp_path) for path in paths]

    assert names(storage.list(tmp_path)) == ["a[1]", "part-2", "part-10"]
    assert names(storage.list(tmp_path, recursive=True)) == ["a[1]", "part-2", "part-10", "sub/part-1"]
    assert names(storage.glob(tmp_path / "part-*")) == ["part-2", "part-10"]
    assert names(storage.glob(tmp_path / "a[1]")) == ["a[1]"]
    for pattern in ("*.rio", "absent"):
        with pytest.raises(FileNotFoundError):
            storage.glob(tmp_path / pattern)


def test_housekeeping(path):
    folder = path.parent / "a" / "b"
    storage.make_folder(folder)
    assert storage.is_folder(folder) and storage.same_file(folder / ".." / ".." / path.name, path)
    version = storage.version(path)
    storage.rename(path, folder / "moved")
    assert not storage.exists(path) and not storage.same_file(path, folder / "moved")
    (folder / "moved").write_bytes(b"other")
    assert storage.version(folder / "moved") != version
    for gone in (folder / "moved", folder, folder):
        storage.remove(gone)
        assert not storage.exists(gone)
