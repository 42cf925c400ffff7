import pytest

import recordkit as rk
from recordkit import ops
from recordkit import runtime as rt
from tests.runtime.test_readers import eagerly, epoch, reading, write_records

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def data(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    write_records("train.rio")
    write_records("test.rio", 5)


def batches(size, path="train.rio", way=eagerly):
    return way(ops.batch(ops.open_files(path), size))


def restarted():
    scope = rt.Scope()
    rt.load("saved", scope)
    return rt.scope_guard(scope)


def rest(read):
    return [number for batch in epoch(read) for number in batch]


@pytest.mark.parametrize(("path", "seed", "cause"), [("train.rio", 2, "seed=1, not 2"), ("test.rio", 1, "other data")])
def test_a_position_that_fits_no_reader_is_reported_once_and_kept(path, seed, cause):
    def shuffled(path, seed):
        return eagerly(ops.batch(ops.shuffle(ops.open_files(path), seed=seed), 4))

    read = shuffled("train.rio", 1)
    read()
    rt.save("saved")
    unbroken = rest(read)
    with restarted():
        with pytest.warns(rk.RecordKitWarning, match=f"saved: .*epoch 0, step 1.*{cause}"):
            shuffled(path, seed)()
        shuffled(path, seed)()
        assert rest(shuffled("train.rio", 1)) == unbroken


@pytest.mark.parametrize("way", [eagerly, reading])
@pytest.mark.parametrize("has_evaluated", [False, True])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("path", "size", "new_size"), [("train.rio", 4, 4), ("train.rio", 5, 3), ("test.rio", 4, 4)])
def test_an_evaluation_that_runs_first_leaves_the_training_position(way, has_evaluated, order, path, size, new_size):
    def readers(train_size):
        return [batches(*each, way) for each in [(train_size, "train.rio"), (size, path)][::order]][::order]

    train, evaluate = readers(4)
    train()
    if has_evaluated:
        rest(evaluate)
    rt.save("saved")
    with restarted():
        train, evaluate = readers(new_size)
        assert rest(evaluate) == list(range(len(rk.open(path))))
        assert rest(train) == [4, 5, 6, 7, 8, 9]


def test_evaluations_may_build_their_readers_as_they_go():
    batches(4)()
    rt.save("saved")
    with restarted():
        train = batches(4)
        assert [rest(batches(size)) for size in (4, 5, 4)] == [list(range(10))] * 3
        assert train() == [4, 5, 6, 7]


def test_a_training_reader_that_is_built_late_still_gets_its_position():
    batches(4)()
    rt.save("saved")
    with restarted():
        rest(batches(5))
        with pytest.warns(rk.RecordKitWarning, match="so did an earlier reader"):
            assert batches(4)() == [4, 5, 6, 7]
        assert batches(4)() == [0, 1, 2, 3]


def test_a_position_that_is_kept_for_a_reader_in_vain_is_reported():
    batches(4)()
    rt.save("saved")
    with restarted():
        _unused, used = batches(4), batches(3)
        assert used() == [0, 1, 2]
        with pytest.warns(rk.RecordKitWarning, match="built but not read"):
            rt.save("again")


def test_the_readers_that_a_reader_is_made_from_take_no_position():
    batches(1)()
    rt.save("saved")
    with restarted():
        files = ops.open_files("train.rio")
        assert eagerly(ops.batch(files, 2))() == [1, 2]


def test_a_guess_between_readers_with_the_same_settings_is_reported():
    train = batches(4)
    train()
    rest(batches(4))
    rt.save("saved")
    with restarted():
        train = batches(4)
        assert (train(), rest(batches(4))) == ([4, 5, 6, 7], list(range(10)))
    with restarted():
        rest(batches(4))
        with pytest.warns(rk.RecordKitWarning, match="very same settings"):
            batches(4)()


def test_a_reader_may_be_built_for_each_epoch():
    batches(4)()
    rt.save("saved")
    with restarted():
        assert [rest(batches(4)) for _ in range(2)] == [[4, 5, 6, 7, 8, 9], list(range(10))]


def test_an_evaluation_that_is_built_anew_each_time_is_no_guess():
    train = batches(4)
    train()
    rest(batches(5))
    rt.save("saved")
    with restarted():
        train = batches(4)
        assert [rest(batches(5)) for _ in range(3)] == [list(range(10))] * 3
        assert train() == [4, 5, 6, 7]


def test_a_reset_keeps_the_order_that_a_position_was_saved_in():
    reader = ops.shuffle(ops.open_files("train.rio"))
    reader.load_state_dict(reader.state_dict() | {"version": 2})
    reader.reset()
    assert reader.state_dict()["version"] == 2
