import copy
import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest

import recordkit as rk
from recordkit.errors import BadValueError
from tests.needs import need_module

torch = need_module("torch")
rkt = need_module("recordkit.torch")
DataLoader = torch.utils.data.DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork.*:DeprecationWarning")
RECORDS = [{"id": n, "tokens": list(range(n % 5)), "meta": {"text": f"é{n}"}} for n in range(103)]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    path = tmp_path_factory.mktemp("torch") / "data.rio"
    with rk.Writer(path, types={"tokens": "int32[*]"}) as writer:
        for record in RECORDS:
            writer.write(record)
    return rk.open(path)


@pytest.fixture
def stream(dataset):
    return lambda **options: dataset.stream(**{"batch_size": 4, "shuffle": True} | options)


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def epoch_of(stream, epoch):
    stream.set_epoch(epoch)
    return ids(stream)


def loader(data, workers, **options):
    return DataLoader(data, batch_size=None, num_workers=workers, **options)


def test_a_batch_becomes_tensors_over_the_same_memory(dataset):
    batch = dataset.take([3, 0, 2])
    converted = rkt.collate(batch)
    assert converted["id"].tolist() == [3, 0, 2] and converted["meta.text"] == ["é3", "é0", "é2"]
    values, offsets = converted["tokens"]
    assert (values.dtype, values.tolist(), offsets.tolist()) == (torch.int32, [0, 1, 2, 0, 1], [0, 3, 3, 5])
    assert np.shares_memory(values.numpy(), batch["tokens"].data)
    assert np.shares_memory(offsets.numpy(), batch["tokens"].offsets)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int32, np.int64])
def test_a_ragged_field_feeds_an_embedding_bag(dtype):
    bag = torch.nn.EmbeddingBag.from_pretrained(torch.arange(4.0)[:, None], mode="sum", include_last_offset=True)
    tokens = rkt.from_field(rk.LoDTensor(np.array([1, 2, 3], dtype), [[0, 2, 2, 3]]))
    assert bag(*tokens.embedding_bag_inputs()).tolist() == [[3], [0], [3]]


def test_a_ragged_field_feeds_attention():
    field = rk.LoDTensor(np.arange(10, dtype=np.float32).reshape(5, 2), [[0, 2, 2, 5]])
    frames = rkt.from_field(field).to("cpu")
    assert [part.tolist() for part in frames.nested().unbind()] == field.tolist()
    assert frames.nested().values().data_ptr() == field.data.ctypes.data
    assert frames.positions().tolist() == field.positions().tolist()
    assert frames.segment_ids().tolist() == field.segment_ids().tolist()
    assert rkt.from_field(field[:0]).max_seqlen() == 0


def test_a_nested_tensor_pads_to_the_longest_sequence():
    tokens = rkt.from_field(rk.LoDTensor.from_lengths(np.arange(9.0), [2, 4, 3]))
    assert torch.nested.to_padded_tensor(tokens.nested(), 0).shape == (3, 4)


@pytest.mark.parametrize("length", [None, 4])
@pytest.mark.parametrize(
    ("values", "type"), [([[1, 2], [], [3]], "uint16[*]"), ([[[[1, 2]], []], [], [[[3, 4], [5, 6]]]], "int8[*,*,2]")]
)
def test_a_ragged_field_pads_as_its_tensor_does(values, type, length):
    field = rk.LoDTensor.from_list(values, type)
    ragged, padded = rkt.from_field(field), field.to_padded(9, length)
    assert ragged.to_padded(9, length).tolist() == padded.tolist()
    assert (
        ragged.mask(length).tolist() == (padded != 9).reshape(*padded.shape[: len(field.lod) + 1], -1)[..., 0].tolist()
    )
    with pytest.raises(rk.RecordKitError, match="does not fit length=1"):
        ragged.mask(1)


def test_a_loop_that_would_repeat_the_last_is_warned_of(stream, recwarn):
    data = stream().to_torch()
    for count in (1, 1, 3):
        ids(itertools.islice(data, count))
    assert not recwarn
    with pytest.warns(rk.RecordKitWarning, match="same batches again.*to_loader"):
        next(iter(data))


def test_each_worker_reads_only_its_own_long_records(tmp_path):
    with rk.Writer(tmp_path / "a.rio") as writer:
        writer.write_batch({"photo": np.random.default_rng(0).integers(0, 256, (120, 100_000), np.uint8)})

    def bytes_read(_):
        return int(Path("/proc/self/io").read_text().split()[1])

    counts = list(loader(rk.open(tmp_path / "a.rio").stream(batch_size=4, shuffle=True).map(bytes_read).to_torch(), 3))
    assert 3.5e6 < max(counts) < 6e6


def test_other_kinds_of_field():
    outer = rkt.from_field(rk.LoDTensor.from_list([[[1], [2, 3]], []]))
    assert (outer.offsets.tolist(), outer.values.offsets.tolist()) == ([0, 2, 2], [0, 1, 3])
    with pytest.raises(rk.RecordKitError, match="one level"):
        outer.nested()
    assert rkt.from_field(rk.LoDTensor(np.array([5], "datetime64[s]"))).tolist() == [5]
    assert rkt.from_field(rk.LoDTensor(np.frombuffer(b"\1\2", np.uint8)[::-1])).tolist() == [2, 1]
    assert rkt.from_field(rk.LoDTensor.from_list([[], []])).offsets.tolist() == [0, 0, 0]


@pytest.mark.parametrize("values", [[1, None], [[1, 2], [3, None]], ["a", None]])
def test_a_null_is_refused_by_name(values):
    with pytest.raises(rk.RecordKitError, match="record 1 of a batch, field 'score'"):
        rkt.collate(rk.Batch({"score": values}))


def test_what_map_returns_is_converted_too(stream):
    mapped = stream().map(lambda batch: ({"double": batch["id"].data * 2, "tokens": batch["tokens"]}, "text"))
    fields, text = next(iter(mapped.to_torch()))
    assert isinstance(fields["double"], torch.Tensor) and isinstance(fields["tokens"], rkt.Ragged) and text == "text"


def test_iterated_directly_it_has_the_streams_epochs_and_state(stream):
    data, resumed = stream().to_torch(), stream().to_torch()
    assert len(data) == 26 and ids(data) == epoch_of(stream(), 0)
    head = ids(itertools.islice(data, 5))
    assert data.state_dict() == data.state_dict(steps=5)
    resumed.load_state_dict(data.state_dict())
    assert head + ids(pickle.loads(pickle.dumps(resumed))) == epoch_of(stream(), 1)


@pytest.mark.parametrize("workers", [0, 1, 4])
@pytest.mark.parametrize("options", [{"epochs": 2}, {"max_tokens": 9, "rank": 1, "world_size": 2}, {"batch_size": 60}])
def test_workers_give_the_same_batches_in_the_same_order(stream, workers, options):
    batches = list(loader(stream(**options).to_torch(), workers))
    assert ids(batches) == ids(stream(**options)) and isinstance(batches[0]["tokens"], rkt.Ragged)


@pytest.mark.parametrize(("persistent", "method"), [(False, "fork"), (True, "fork"), (True, "spawn")])
def test_epochs_and_states_reach_the_workers_and_a_repeat_is_refused(stream, persistent, method):
    data = stream().to_torch()
    batches = loader(data, 1 if method == "spawn" else 2, persistent_workers=persistent, multiprocessing_context=method)
    next(iter(batches))  # a peek costs nothing
    assert ids(batches) == epoch_of(stream(), 0)
    for again in (batches, data):
        with pytest.raises(rk.RecordKitError, match="set_epoch"):
            list(again)
    for epoch in (1, 1, 5):
        data.set_epoch(epoch)
        assert ids(batches) == epoch_of(stream(), epoch)
    data.load_state_dict(data.state_dict(steps=7))
    assert ids(batches) == epoch_of(stream(), 5)[7:]
    data.set_epoch(6)
    assert ids(data) + ids(batches) == epoch_of(stream(), 6) + epoch_of(stream(), 7)


def test_the_stream_itself_moves_persistent_workers_and_refuses_a_stale_state(stream):
    source = stream()
    batches = loader(source.to_torch(), 2, persistent_workers=True)
    for epoch in (0, 3):
        source.set_epoch(epoch)
        assert ids(batches) == epoch_of(stream(), epoch)
    with pytest.raises(rk.RecordKitError, match="stale"):
        source.state_dict()


def test_an_endless_loop_that_has_left_its_first_epoch_does_not_return_to_it(stream):
    batches = loader(stream(epochs=None).to_torch(), 2)
    assert ids(itertools.islice(batches, 26)) == epoch_of(stream(), 0)
    with pytest.raises(rk.RecordKitError, match="set_epoch"):
        next(iter(batches))


def test_a_stale_state_is_refused_and_a_counted_one_is_exact(stream):
    data, plain = stream(epochs=2).to_torch(), stream(epochs=2)
    for steps, _ in enumerate(zip(loader(data, 2), plain, strict=True), 1):
        assert data.state_dict(steps=steps) == plain.state_dict()
    with pytest.raises(rk.RecordKitError, match="stale"):
        data.state_dict()
    with pytest.raises(rk.RecordKitError, match="past the end"):
        data.state_dict(steps=53)


@pytest.mark.parametrize("persistent", [False, True])
def test_a_move_after_workers_have_begun_is_refused(stream, persistent):
    data = stream().to_torch()
    batches = loader(data, 2, persistent_workers=persistent)
    begun = iter(batches)
    first = ids([next(begun)])
    data.set_epoch(0)  # which is no move
    assert first + ids(next(begun) for _ in range(10)) == epoch_of(stream(), 0)[:11]
    data.set_epoch(1)
    with pytest.raises(rk.RecordKitError, match="before iter"):
        [next(begun) for _ in range(10)]
    assert ids(batches) == epoch_of(stream(), 1)


def test_to_torch_in_a_worker_is_refused(stream):
    class Sharded(torch.utils.data.IterableDataset):
        def __iter__(self):
            yield from stream(rank=torch.utils.data.get_worker_info().id, world_size=2).to_torch()

    with pytest.raises(rk.RecordKitError, match="main process"):
        list(loader(Sharded(), 2))


@pytest.mark.parametrize("error", [rk.CorruptionError("a.rio", 7, "the cause"), BadValueError("x", 7, "the cause")])
def test_an_error_in_a_worker_stays_one_of_ours(stream, error):
    def fail(batch):
        raise error

    with pytest.raises(rk.RecordKitError, match=r"7.*the cause"):
        list(loader(stream().map(fail).to_torch(), 1))


def test_a_deep_copy_has_workers_of_its_own(stream):
    data = stream().to_torch()
    assert ids(loader(copy.deepcopy(data), 1)) == ids(loader(data, 1))


def test_records_skipped_in_workers_are_counted(tmp_path):
    with rk.Writer(tmp_path / "a.rio", codec="none") as writer:
        writer.write_batch({"id": np.arange(30), "blob": np.ones((30, 100_000), np.uint8)})
    content = bytearray((tmp_path / "a.rio").read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "a.rio").write_bytes(content)
    data = rk.open(tmp_path / "a.rio").stream(batch_size=4, on_damage="skip").to_torch()
    assert 30 - sum(map(len, ids(loader(data, 2)))) == data.skipped_records > 0


@pytest.mark.parametrize("wrap", [lambda dataset: dataset, lambda dataset: torch.utils.data.ConcatDataset([dataset])])
def test_a_dataset_works_map_style(dataset, wrap):
    (batch,) = DataLoader(wrap(dataset), batch_sampler=[[102, 3, 5]], collate_fn=rkt.collate, num_workers=1)
    assert batch["id"].tolist() == [102, 3, 5] and batch["meta.text"] == ["é102", "é3", "é5"]
    assert (batch["tokens"].values.dtype, batch["tokens"].offsets.tolist()) == (torch.int32, [0, 2, 5, 5])


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 1, "multiprocessing_context": "spawn"}])
def test_a_dataset_gives_any_sampler_its_records(dataset, options):
    data = torch.utils.data
    samplers = [
        lambda: data.WeightedRandomSampler(range(103), 60, generator=torch.Generator().manual_seed(0)),
        lambda: data.DistributedSampler(dataset, num_replicas=2, rank=1),
    ]
    for sampler in samplers[: 1 if "multiprocessing_context" in options else None]:
        batches = list(DataLoader(dataset, batch_size=16, sampler=sampler(), collate_fn=rkt.collate, **options))
        assert torch.cat([batch["id"] for batch in batches]).tolist() == list(sampler())
        assert all(batch["tokens"].offsets.diff().equal(batch["id"] % 5) for batch in batches)


def test_several_ranks_on_a_stream_of_one_are_warned(stream, monkeypatch, recwarn):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    iter(stream(world_size=2).to_torch())
    assert not recwarn
    with pytest.warns(rk.RecordKitWarning, match="2 ranks but the stream has one"):
        stream().to_torch()


def test_pinning_pins_or_says_why_not(stream, recwarn):
    batch = next(iter(stream().to_torch(pin_memory=True)))
    if torch.cuda.is_available():
        assert batch["id"].is_pinned() and batch["tokens"].offsets.is_pinned()
    else:
        assert "no GPU" in str(recwarn.pop(rk.RecordKitWarning).message) and len(batch["id"]) == 4


def test_an_epoch_read_from_the_stream_itself_is_not_replayed_by_persistent_workers(stream):
    plain = stream()
    loader = DataLoader(plain.to_torch(), batch_size=None, num_workers=1, persistent_workers=True)
    next(iter(loader))
    list(plain)
    assert ids(loader) == epoch_of(stream(), 1)


def test_a_forgotten_collate_fn_is_named(dataset):
    with pytest.raises(rk.RecordKitError, match=r"recordkit\.torch\.collate"):
        next(iter(DataLoader(dataset, batch_size=2)))
