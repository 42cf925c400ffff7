"""The real Trainer, Accelerate, Lightning and StatefulDataLoader, on one process and on two."""

import collections
import importlib.util
import json
import sys

import pytest

from tests.builders import flat, numbered
from tests.isolated import run_isolated
from tests.needs import missing

RECORDS = 61
TRAINERS, KINDS = ["lightning", "accelerate", "trainer", "torchdata"], ["count", "budget", "packed", "mix"]
each_world = pytest.mark.parametrize("world", [1, 2])


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """By world size, each rank's results. The single process also resumes from the checkpoints of the two."""
    for name in ("torch", "transformers", "accelerate", "lightning", "torchdata"):
        if not importlib.util.find_spec(name):
            missing(f"the module {name}")
    numbered((folder := tmp_path_factory.mktemp("trainers")) / "a.rio", RECORDS)
    torchrun = ["-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node", 2]
    for launcher, options in [(torchrun, []), ([], [2])]:
        command = [sys.executable, *launcher, "-m", "tests.torch.under_trainers", folder, *options]
        done = run_isolated(*command, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1")
        assert done.returncode == 0, done.stderr[-5000:]
    return {n: [json.loads((folder / f"{n}-{rank}.json").read_text()) for rank in range(n)] for n in (1, 2)}


def spread(batches):
    counts = collections.Counter(flat(batches))
    assert sorted(counts) == list(range(RECORDS))
    return max(counts.values()) - min(counts.values())


@each_world
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("trainer", TRAINERS)
def test_records_come_equally_often_in_equal_steps_and_a_resume_is_exact(results, world, trainer, kind):
    ranks = [rank[f"{trainer}-{kind}"] for rank in results[world]]
    assert spread(flat(rank["whole"] for rank in ranks)) <= 1
    assert len({len(rank["whole"]) for rank in ranks}) == 1
    assert all(rank["resumed"] == rank["whole"][rank["at"] :] != [] for rank in ranks)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("trainer", TRAINERS[:3])
def test_a_resume_on_another_world_size_loses_and_repeats_nothing(results, trainer, kind):
    before = flat((own := rank[f"{trainer}-{kind}"])["whole"][: own["at"]] for rank in results[2])
    after = results[1][0][f"{trainer}-{kind}"]["moved"]
    assert len(after) > 15 and all(spread(before + after[:steps]) <= 1 for steps in range(len(after) + 1))


@each_world
@pytest.mark.parametrize("case", ["epochs", "steps", "reloaded"])
def test_lightning_goes_on_from_the_end_of_an_epoch(results, world, case):
    assert all(rank["ends"][case] == rank["ends"]["line"] for rank in results[world])


def test_lightning_goes_on_from_the_end_of_an_epoch_on_another_world_size(results):
    before, after = flat(rank["ends"]["line"][:8] for rank in results[2]), results[1][0]["ends"]["moved"]
    assert len(after) == 16 and sorted(flat(before + after)[:RECORDS]) == list(range(RECORDS))


@each_world
def test_a_packed_dataset_works_through_trainers_own_sampler(results, world):
    ranks = [rank["sampler"] for rank in results[world]]
    counts = collections.Counter(flat(flat(rank["whole"] for rank in ranks)))
    assert sorted(counts) == list(range(RECORDS)) and min(counts.values()) == 2
    assert sum(counts.values()) <= 2 * RECORDS + 20 * (world - 1)  # It repeats a few rows to even out the ranks.
    assert all(rank["resumed"] == rank["whole"][11:] != [] for rank in ranks)


@each_world
def test_to_torch_is_right_or_points_to_the_loader(results, world):
    complaints = dict(results[world][0]["complaints"])
    assert "remove_unused_columns=False" in complaints.pop("trainer, columns")
    assert {name: "to_loader()" in text for name, text in complaints.items()} == {
        name: not name.startswith("fine") for name in complaints
    }
    assert complaints["fine: lightning"] == complaints["fine: accelerate"] == ""
