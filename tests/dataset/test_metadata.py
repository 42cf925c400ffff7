"""Datasets whose metadata differ, taken as one."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordkit as rk
from tests.conversion.helpers import contents

pytestmark = pytest.mark.filterwarnings("error")
BOTH = ["gpt2.rio", "bert.rio"]
AGREED = {"by": "me", "tokenizers": {"title": "t5"}}


@pytest.fixture(autouse=True)
def inputs(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for number, model in enumerate(["gpt2", "bert"]):
        columns = {"ids": np.full((100, 4), number), "title": np.zeros((100, 2), int)}
        rk.convert(columns, f"{model}.rio", metadata={"by": "me", "tokenizers": {"ids": model, "title": "t5"}})


def warned():
    return pytest.warns(rk.RecordKitWarning, match="different tokenizers for 'ids', 'gpt2' and 'bert'")


def test_open_and_mix_warn_of_the_tokenizers_of_the_fields_in_use():
    with warned():
        assert rk.open(BOTH).metadata == AGREED
    with warned():
        rk.mix([rk.open(path) for path in BOTH])
    rk.open(BOTH, columns="title")
    rk.mix([rk.open(path, columns="title") for path in BOTH])
    rk.mix([rk.open(path) for path in BOTH], weights=[1, 0])


def test_mix_warns_of_different_classes():
    paths = [rk.convert([{"label": 0}], name, metadata={"class_names": list(name)}).output for name in ("ab", "ba")]
    with pytest.warns(rk.RecordKitWarning, match="dataset 0 and dataset 1 have different class_names"):
        rk.mix([rk.open(path) for path in paths])


@pytest.mark.parametrize("options", [{}, {"shuffle": 0}])
def test_no_output_names_a_tokenizer_that_made_only_some_of_its_records(options):
    for output, more in ("all.rio", {}), ("all.parquet", {}), ("shards", {"shard_size": 2000}):
        with warned():
            summary = rk.convert([*BOTH, BOTH[0]], output, **options, **more)
        assert summary.metadata == rk.convert(output, "again.rio", overwrite=True).metadata == AGREED
    for shard in map(rk.open, summary.files):
        is_all_gpt2 = not any(record["ids"].any() for record in shard)
        assert shard.metadata == AGREED or (is_all_gpt2 and shard.metadata == rk.open("gpt2.rio").metadata)


def test_a_repaired_file_does_not_name_the_first_tokenizer():
    for number, model in enumerate(["gpt2", "bert"]):
        ids = np.full((20_000, 4), number)
        rk.convert({"ids": ids}, f"{model}.rio", metadata={"tokenizers": {"ids": model}}, overwrite=True)
    with warned():
        rk.convert(BOTH, "all.rio")
    Path("all.rio").write_bytes(Path("all.rio").read_bytes()[:-40])
    assert rk.repair("all.rio", "fixed.rio").records == 40_000 and rk.open("fixed.rio").metadata == {}


def test_the_shards_do_not_depend_on_how_far_reading_runs_ahead():
    for jobs in 1, 4:
        with warned():
            rk.convert(BOTH, f"shards{jobs}", shard_size=2000, jobs=jobs)
    assert contents(Path("shards1")) == contents(Path("shards4"))


def test_a_field_that_is_left_out_takes_its_tokenizer_along():
    assert rk.convert(BOTH, "a.rio", columns="title").metadata == AGREED


def test_joined_inputs_keep_their_tokenizers_under_their_new_names():
    sides = {"source": rk.open("gpt2.rio", columns=["ids", "title"]), "target": "bert.rio"}
    summary = rk.convert(sides, "a.rio", columns=["source.ids", "target.ids"])
    assert summary.metadata["tokenizers"] == {"source.ids": "gpt2", "target.ids": "bert"}


def test_other_metadata_that_differs_is_left_out_unless_it_is_given():
    paths = [rk.convert([{"x": 1}], split, metadata={"split": split, "mean": np.nan}).output for split in "ab"]
    with pytest.warns(rk.RecordKitWarning, match="different split.*metadata="):
        rk.convert(paths, "a.rio")
    assert list(rk.open("a.rio").metadata) == ["mean"]
    rk.convert(paths, "b.rio", metadata={"split": "all"})
    assert rk.open("b.rio").metadata["split"] == "all"


def test_the_arrow_types_of_every_input_are_kept():
    zoned = pa.array([0], pa.timestamp("us", "Europe/Paris"))
    rk.convert([rk.convert(pa.table({name: zoned}), name).output for name in "ab"], "all.parquet")
    assert pq.read_schema("all.parquet").types == [zoned.type] * 2
