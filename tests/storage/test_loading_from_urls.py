import json

import pytest

from recordkit.storage import Storage
from tests.conversion.helpers import converted, read_lines

pytestmark = pytest.mark.filterwarnings("error::recordkit.RecordKitWarning")


@pytest.mark.parametrize("is_folder", [False, True])
def test_files_are_loaded_from_a_bucket_and_no_path_leaves_the_root(tmp_path, s3_folder, s3_options, is_folder):
    good = ["clips/a.wav", "./clips/a.wav", f"{s3_folder}/set/clips/a.wav"]
    bad = ["gone.wav", "../set2/b.wav", f"{s3_folder}/set2/b.wav", f"{s3_folder}/set/../set2/b.wav", str(tmp_path)]
    table = "".join(json.dumps({"file_name": name}) + "\n" for name in good + bad).encode()
    for name, content in {"set/metadata.jsonl": table, "set/clips/a.wav": b"A", "set2/b.wav": b"B"}.items():
        with Storage(s3_options).create(f"{s3_folder}/{name}") as file:
            file.write(content)
    inputs, load = (f"{s3_folder}/set", None) if is_folder else (f"{s3_folder}/set/metadata.jsonl", "file_name")
    records = converted(inputs, tmp_path, load=load, storage_options=s3_options, bad_rows=tmp_path / "bad")
    assert [each["audio" if is_folder else "file_name_bytes"] for each in records] == [b"A"] * 3
    assert ["leads out" in each["reason"] for each in read_lines(tmp_path / "bad")] == [False, *[True] * 4]
