"""`to_torch()` under torchdata's StatefulDataLoader."""

import itertools
import pickle
import warnings

import pytest

import recordkit as rk
from tests.builders import flat, numbered
from tests.needs import need_module

need_module("torch")
StatefulDataLoader = need_module("torchdata.stateful_dataloader").StatefulDataLoader
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will", "ignore:.*fork", "ignore:.*set_vital")
WORKERS = {"none": {}, "two": {"num_workers": 2}, "persistent": {"num_workers": 2, "persistent_workers": True}}
each_kind = pytest.mark.parametrize("workers", WORKERS.values(), ids=WORKERS)


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    dataset = numbered(tmp_path_factory.mktemp("stateful") / "a.rio", 19)
    return lambda **options: dataset.stream(**{"batch_size": 4, "shuffle": True} | options)


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def train(stream, loader, epochs, sets_epoch):
    """Return each loop's batches, and the state after each batch and each loop, with its epoch and step."""
    loops, states = [], []
    for epoch in epochs:
        if sets_epoch:
            stream.set_epoch(epoch)
        loops.append([])
        for batch in loader:
            loops[-1].append(batch["id"].tolist())
            states.append((epoch, len(flat(loops)), pickle.dumps(loader.state_dict())))
        states.append((epoch + 1, len(flat(loops)), pickle.dumps(loader.state_dict())))
    return loops, states


@each_kind
@pytest.mark.parametrize("way", ["no set_epoch", "from the saved epoch", "from stream.epoch"])
def test_a_resume_is_exact(stream, workers, way):
    def start():
        return (source := stream()), StatefulDataLoader(source.to_torch(), batch_size=None, **workers)

    loops, states = train(*start(), range(3), way != "no set_epoch")
    assert flat(loops) == ids(stream(epochs=3))
    # These are in the middle of epoch 1, after its last batch, and after its loop.
    for epoch, done, state in (states[at] for at in (8, 10, 11)):
        source, loader = start()
        loader.load_state_dict(pickle.loads(state))
        rest, _ = train(
            source, loader, range(source.epoch if way == "from stream.epoch" else epoch, 3), way != "no set_epoch"
        )
        assert flat(rest) == flat(loops)[done:]


@each_kind
@pytest.mark.parametrize("options", [{"epochs": None}, {"epochs": 3, "max_tokens": 20, "rank": 1, "world_size": 2}])
def test_a_loop_of_several_epochs_resumes_twice(stream, workers, options):
    seen, state = [], {}
    for count in (7, 1, 2):
        loader = StatefulDataLoader(stream(**options).to_torch(), batch_size=None, **workers)
        loader.load_state_dict(state)
        seen += ids(itertools.islice(loader, count))
        state = loader.state_dict()
    assert seen == ids(itertools.islice(stream(**options), 10))


def test_workers_warn_that_the_rest_of_a_loop_is_skipped(stream):
    def strict(_):
        warnings.simplefilter("error", rk.RecordKitWarning)

    loader = StatefulDataLoader(stream(batch_size=1).to_torch(), batch_size=None, num_workers=1, worker_init_fn=strict)
    assert len(list(loader) + list(loader)) == 38
    next(iter(loader))
    with pytest.raises(rk.RecordKitWarning, match="left early"):
        list(loader)


def test_workers_refuse_another_world_size(stream):
    old, new = (StatefulDataLoader(stream(world_size=n).to_torch(), batch_size=None, num_workers=1) for n in (1, 2))
    next(iter(old))
    new.load_state_dict(old.state_dict())
    with pytest.raises(rk.RecordKitError, match="to_loader"):
        list(new)
