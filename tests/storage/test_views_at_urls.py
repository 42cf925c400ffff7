import numpy as np
import pytest

import recordkit as rk
from tests.builders import flat, flip, write_records
from tests.views.model import CUT, corpus


@pytest.mark.parametrize("strategy", ["best_fit", "concat"])
def test_views_of_shards_at_a_url_are_those_of_local_ones(web, tmp_path, strategy):
    rk.convert(corpus(tmp_path / "a.rio", 120), tmp_path / "shards", shard_size="3KB")
    scores = rk.open(write_records(tmp_path / "b.rio", [{"id": n, "score": n % 7} for n in range(120)]))
    web.files = {f"/train/{path.name}": path.read_bytes() for path in (tmp_path / "shards").iterdir()}
    batches = []
    for dataset in rk.open(f"{web.url}/train/"), rk.open(tmp_path / "shards"):
        rows = dataset.join(scores, "id").filter(lambda batch: batch["score"].data > 1).pack(30, CUT, strategy)
        batches.append(flat(batch.tolist() for batch in rows.stream(batch_size=4, shuffle=True)))
    assert batches[0] == batches[1] != []


def test_a_sparse_filter_fetches_little_of_its_file(web, tmp_path):
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(np.log(500), 1.1, 6000).astype(int)
    with rk.Writer(tmp_path / "a.rio") as writer:
        writer.write_batch(
            {"tokens": rk.LoDTensor.from_lengths(rng.integers(0, 150_000, lengths.sum(), np.int32), lengths)}
        )
    web.files["/a.rio"], keep = (tmp_path / "a.rio").read_bytes(), np.arange(6000) % 100 == 50
    stream = rk.open(f"{web.url}/a.rio").filter(keep).stream(batch_size=16)
    web.sent_bytes = 0
    assert flat(batch["tokens"].lengths.tolist() for batch in stream) == lengths[keep].tolist()
    assert web.sent_bytes < 0.1 * len(web.files["/a.rio"])


def test_a_damaged_page_is_not_fetched_again_for_each_of_its_pieces(web, tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "a.rio"
    with rk.Writer(path) as writer:
        writer.write_batch({"tokens": rk.LoDTensor.from_lengths(rng.integers(0, 50_000, 200_000), [10] * 20_000)})
    flip(path, path.stat().st_size // 2)
    web.files["/a.rio"] = path.read_bytes()
    stream = rk.open(f"{web.url}/a.rio").pack(256, strategy="concat").stream(batch_size=16, on_damage="skip")
    with pytest.warns(rk.RecordKitWarning, match="Each packed row with a piece there is lost whole"):
        assert sum(map(len, stream)) + stream.skipped_records == 782
    assert len(web.requests) < 60 < rk.verify(path).lost_records
