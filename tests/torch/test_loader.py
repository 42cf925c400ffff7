"""The loader's rules, on one process. test_trainers.py has it under real trainers."""

import contextlib
import itertools
import json
import pickle
import warnings
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordkit as rk
from recordkit.views.stored import Stored
from tests.builders import flat, numbered
from tests.needs import need_module

torch = need_module("torch")
GOLDEN = Path(__file__).parents[1] / "golden"
BATCHINGS = [{"batch_size": 4}, {"max_tokens": 23}, {"max_tokens": 30, "by_length": True}]


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    dataset = numbered(tmp_path_factory.mktemp("loader") / "a.rio", 61)
    return lambda **options: dataset.stream(**{"shuffle": True, "threads": 1, "window": 600} | options)


def ids(batches, count=None):
    return [batch["id"].tolist() for batch in itertools.islice(batches, count)]


def reloaded(loader, state):
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


@settings(max_examples=80)
@given(
    st.sampled_from(BATCHINGS),
    st.sampled_from([None, 1, 5, 40]),
    st.lists(
        st.tuples(st.sampled_from(["loop", "leave", "resume", "choose", "pickle"]), st.integers(0, 4)), max_size=7
    ),
)
def test_loops_are_equal_parts_of_the_epochs_end_to_end(stream, batching, steps, actions):
    loader = stream(**batching).to_loader(steps=steps)
    length, at = len(loader), 0
    assert length == (steps or len(stream(**batching)))
    line = ids(stream(**batching, epochs=None), 13 * length)
    for action, number in [*actions, ("loop", 0)]:
        end = (at // length + 1) * length
        if action == "choose":
            loader.set_epoch(number)
            at = at if at // length == number else number * length
        elif action == "pickle":
            loader = pickle.loads(pickle.dumps(loader))
        else:
            count = end - at if action == "loop" else min(number + (action == "resume"), end - at)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "This loader was left")
                with contextlib.closing(iter(loader)) as batches:
                    assert ids(batches, None if action == "loop" else count) == line[at : at + count]
                    state = loader.state_dict()
            if action == "resume":
                loader, at = reloaded(stream(**batching).to_loader(steps=steps), state), at + count
            elif count > 1 or at + count == end:
                at = end
        assert len(loader) == length


def test_a_second_peek_in_a_row_warns(stream, recwarn):
    loader = stream(batch_size=4).to_loader()
    iter(loader)
    first = ids(loader, 1)
    assert not recwarn and loader.state_dict() == stream(batch_size=4).to_loader().state_dict()
    with pytest.warns(rk.RecordKitWarning, match="twice in a row"):
        assert ids(loader, 1) == first


def test_a_peek_from_within_a_loop_changes_nothing(stream):
    loader, plain = stream(batch_size=4).to_loader(), stream(batch_size=4)
    batches = iter(loader)
    head = ids(batches, 3)
    next(iter(loader))
    assert [head + ids(batches), ids(loader)] == [ids(plain), ids(plain)]


def test_only_an_unshuffled_loader_without_steps_starts_afresh(stream):
    validation, stepped = (stream(batch_size=4, shuffle=False).to_loader(steps=steps) for steps in (None, 3))
    assert ids(validation, 1) + ids(validation, 1) + ids(validation, 2) == [[0, 1, 2, 3]] * 3 + [[4, 5, 6, 7]]
    assert flat(ids(validation)) == flat(ids(validation)) == list(range(61))
    assert flat(ids(stepped) + ids(stepped)) == list(range(24))


@pytest.mark.parametrize("batching", BATCHINGS)
@pytest.mark.parametrize(("before", "after"), [(1, 3), (2, 1), (3, 2)])
def test_on_another_world_size_the_loop_gives_the_rest_of_its_epoch(stream, batching, before, after):
    def loaders(world):
        return [stream(rank=rank, world_size=world, **batching).to_loader() for rank in range(world)]

    old = loaders(before)
    seen = flat(flat(ids(loader, 3) for loader in old))
    new = [reloaded(loader, old[0].state_dict()) for loader in loaders(after)]
    assert list(map(len, new)) == list(map(len, loaders(after)))
    assert sorted(seen + flat(flat(map(ids, new)))) == list(range(61))
    assert [len(ids(loader)) for loader in new] == list(map(len, new))


def test_a_trainer_that_miscounts_a_replanned_loop_loses_nothing(stream):
    old = [stream(batch_size=4, rank=rank, world_size=2).to_loader() for rank in range(2)]
    seen = flat(flat(ids(loader, 3) for loader in old))
    new = reloaded(stream(batch_size=4).to_loader(), old[0].state_dict())
    assert sorted(seen + flat(ids(new, 4) + ids(new, 6))) == list(range(61))


@pytest.mark.parametrize(("steps", "left"), [(16, 13), (4, 3)])
def test_a_run_of_another_length_is_given_enough_batches(stream, steps, left):
    old = stream(batch_size=2).to_loader(steps=8)
    ids(old, 3)
    new = reloaded(stream(batch_size=2).to_loader(steps=steps), old.state_dict())
    assert ids(new) == ids(stream(batch_size=2))[3 : 3 + left]


def test_an_unshuffled_mix_that_leaves_records_out_is_warned_of(tmp_path):
    dataset = numbered(tmp_path / "a.rio", 40)
    with pytest.warns(rk.RecordKitWarning, match="10 records of this mix never come"):
        len(rk.mix([dataset[:10], dataset[10:]], [1, 1]).stream(batch_size=8).to_loader())


def test_a_resume_reads_no_earlier_record(stream):
    old = stream(batch_size=4, shuffle=False).to_loader(steps=15)
    ids(old, 14)
    with mock.patch.object(Stored, "load", autospec=True, side_effect=Stored.load) as load:
        assert ids(reloaded(stream(batch_size=4, shuffle=False).to_loader(steps=15), old.state_dict())) == [
            [56, 57, 58, 59]
        ]
    assert min(call.args[0].starts[call.args[1][0]] for call in load.call_args_list) > 30


def test_the_position_of_a_stream_carries_over(stream):
    plain, moved = stream(batch_size=4), stream(batch_size=4)
    plain.set_epoch(2)
    moved.set_epoch(2)
    expected = ids(plain, 5) and ids(plain)
    assert ids(moved.to_loader()) == expected
    ids(moved, 5)
    assert ids(reloaded(stream(batch_size=4).to_loader(), moved.state_dict())) == expected[5:]


def test_ranks_are_taken_from_torch_when_it_has_started(stream, monkeypatch):
    saved = stream(batch_size=4, rank=1, world_size=2).to_loader()
    ids(saved, 3)
    found, explicit = (
        reloaded(stream(batch_size=4).to_loader(), saved.state_dict()),
        stream(batch_size=4, world_size=1).to_loader(),
    )
    grouped = stream(batch_size=4).to_loader(group="data")
    assert len(found) == 16
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda group: 2 if group else 1)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda group: 3 if group else 2)
    assert (len(found), ids(found)) == (8, ids(stream(batch_size=4, rank=1, world_size=2))[3:])
    assert ids(grouped) == ids(stream(batch_size=4, rank=2, world_size=3))
    assert ids(explicit) == ids(stream(batch_size=4))


@pytest.mark.parametrize("device", ["meta", "cpu", *["cuda"] * torch.cuda.is_available()])
def test_every_tensor_goes_to_the_device(stream, device):
    mapped = stream(batch_size=4).map(lambda batch: {"all": batch, "pair": (batch["id"].data, "text")})
    batches = list(mapped.to_loader(device))
    assert {each.device.type for each in (*batches[0]["all"]["tokens"], batches[0]["pair"][0])} == {device}
    assert device == "meta" or [batch["pair"][0].tolist() for batch in batches] == ids(stream(batch_size=4))


def test_misuse_is_explained(stream):
    with pytest.raises(rk.RecordKitError, match="steps="):
        stream(batch_size=4, epochs=None).to_loader()
    with pytest.raises(rk.RecordKitError, match="cannot be a dataset"):
        next(iter(torch.utils.data.DataLoader(stream(batch_size=4).to_loader())))
    with pytest.raises(rk.RecordKitError, match="seed"):
        stream(batch_size=4, seed=1).to_loader().load_state_dict(stream(batch_size=4).to_loader().state_dict())
    assert ids(stream(batch_size=99, drop_last=True).to_loader()) == []


def test_a_golden_state_resumes():
    case = json.loads((GOLDEN / "loader-v1.json").read_text())
    loader = reloaded(rk.open(GOLDEN / "numbered-v1.rio").stream(**case["options"]).to_loader(), case["state"])
    assert [ids(loader), ids(loader)] == case["loops"]
