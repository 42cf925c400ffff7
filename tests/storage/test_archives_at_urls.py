import gzip

import pytest

import recordkit as rk
from recordkit.storage import Storage
from tests.conversion.helpers import converted, tar, zipped

FILES = {"train.csv": b"n\n1\n", "test.csv": b"n\n2\n"}
ARCHIVES = {"a.zip": zipped(FILES), "a.tar.gz": gzip.compress(tar(FILES.items()))}


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_on_the_web(web, tmp_path, name):
    web.files[f"/{name}"] = ARCHIVES[name]
    with pytest.raises(rk.RecordKitError, match=f"one at a time, as in '{web.url}/{name}/train\\*'"):
        converted(f"{web.url}/{name}?token=a/b", tmp_path)
    assert converted(f"{web.url}/{name}/train*?token=a/b", tmp_path) == [{"n": 1}]


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_in_a_bucket(s3_options, s3_folder, tmp_path, name):
    for path, content in ((name, ARCHIVES[name]), (f"folder.{name}/a.csv", b"n\n3\n")):
        with Storage(s3_options).create(f"{s3_folder}/{path}") as file:
            file.write(content)
    inputs = [f"{s3_folder}/{name}/*.csv", f"{s3_folder}/folder.{name}/a.csv"]
    assert converted(inputs, tmp_path, storage_options=s3_options) == [{"n": 2}, {"n": 1}, {"n": 3}]
