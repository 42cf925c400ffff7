"""Views compose in any order, and every way of reading them agrees with a plain list."""

import contextlib
import itertools
import json
import pickle
import random
from unittest import mock

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordkit as rk
from recordkit import ops, runtime
from tests.builders import flat, write_records
from tests.views.model import CUT, assert_fitted, concatenated, document, listed, tiny_view_chunks, token_count

pytestmark = pytest.mark.filterwarnings("ignore:pack")
seeds = st.integers(0, 999)
steps = st.lists(
    st.tuples(st.sampled_from(["slice", "filter", "split", "stratify", "join", "joined", "concat", "fit"]), seeds),
    min_size=1,
    max_size=4,
)
orders = st.fixed_dictionaries({"shuffle": st.booleans(), "seed": seeds, "window": st.sampled_from([1, 2000, None])})


def applied(step, seed, dataset, records, folder):
    """Return the view that a step makes of a dataset, and what that makes of its records."""
    rng, new = random.Random(seed), f"field{len(dataset.schema)}"
    if step == "slice":
        chosen = slice(rng.randrange(4), -rng.randrange(1, 4), rng.randrange(1, 3))
        return dataset[chosen], records[chosen]
    if step == "filter":
        keep = [rng.random() < (0.15, 0.8)[seed % 2] for _ in records]
        return dataset.filter(keep), list(itertools.compress(records, keep))
    if step in ("split", "stratify"):
        stratify = "label" if step == "stratify" and dataset.schema["label"] == "int64" else None
        first, second = dataset.split([0.7, 0.3], seed, stratify=stratify)
        left_out = listed(second)
        return first, [record for record in records if record not in left_out]
    if step in ("join", "joined"):
        added = [{new: f"{seed}:{number}" * (number % 4)} for number in range(2 * len(records))]
        path = write_records(folder / f"{new}.rio", added, rng.choice([40, 900]), types={new: "string"})
        other = rk.open(path)[::2]
        if step == "join":
            return dataset.join(other), [ours | theirs for ours, theirs in zip(records, added[::2], strict=True)]
        return other.join(dataset), [theirs | ours for ours, theirs in zip(records, added[::2], strict=True)]
    length = rng.choice([5, 8, 40])
    if step == "concat":
        return dataset.pack(length, CUT, "concat"), concatenated(records, length)
    too_long = rng.choice(["skip", "truncate", "split"])
    packed = dataset.pack(length, CUT, too_long=too_long)
    assert_fitted(rows := listed(packed), records, length, too_long)
    return packed, rows


@pytest.fixture(scope="module")
def view_of(corpus_of, tmp_path_factory):
    def make(count, steps):
        dataset, records = corpus_of(count), list(map(document, range(count)))
        folder = tmp_path_factory.mktemp("joined")
        with contextlib.ExitStack() as stack:
            for patch in tiny_view_chunks():
                stack.enter_context(patch)
            for step, seed in steps:
                dataset, records = applied(step, seed, dataset, records, folder)
        return pickle.loads(pickle.dumps(dataset)), records

    return make


def records_of(batches):
    return flat(batch.tolist() for batch in batches)


def as_set(records):
    return sorted(map(repr, records))


@settings(max_examples=150)
@given(st.sampled_from([0, 1, 9, 120]), steps, st.data())
def test_every_way_of_reading_gives_the_records(view_of, tmp_path_factory, count, steps, draw):
    dataset, records = view_of(count, steps)
    assert len(dataset) == len(records) and dataset.metadata == {"source": "test"}
    assert listed(dataset) == records_of(dataset.stream(batch_size=7)) == pa.table(dataset).to_pylist() == records
    numbers = draw.draw(st.lists(st.integers(0, len(records) - 1), max_size=9)) if records else []
    assert dataset.take(numbers).tolist() == [records[number] for number in numbers]
    assert [str(dataset[number]["title"]) for number in numbers] == [
        str(records[number]["title"]) for number in numbers
    ]
    keep = [len(str(record["title"])) % 2 == 0 for record in records]
    by_function = dataset.filter(lambda batch: [len(str(title)) % 2 == 0 for title in batch["title"].tolist()], "title")
    assert listed(by_function) == list(itertools.compress(records, keep))
    rk.convert(dataset, copy := tmp_path_factory.mktemp("copy") / "a.rio")
    assert listed(rk.open(copy)) == records and rk.open(copy).metadata == dataset.metadata
    assert rk.open(copy).schema == dataset.schema


@settings(max_examples=80)
@given(steps, orders, st.sampled_from([{"batch_size": 3}, {"max_tokens": 60, "length_of": "tokens"}]), st.data())
def test_each_record_comes_once_over_ranks_and_a_resume_on_other_ones(view_of, steps, order, batching, draw):
    dataset, records = view_of(120, steps)
    before, after = (
        [dataset.stream(rank=rank, world_size=world, threads=1, **order, **batching) for rank in range(world)]
        for world in draw.draw(st.tuples(st.integers(1, 3), st.integers(1, 4)))
    )
    with mock.patch("recordkit.stream.order.is_worth_loading", return_value=draw.draw(st.booleans())):
        batches = flat(itertools.islice(stream, len(stream) // 2) for stream in before)
        for stream in after:
            stream.load_state_dict(json.loads(json.dumps(before[0].state_dict())))
        batches += flat(after)
    assert as_set(records_of(batches)) == as_set(records)
    assert all(token_count(batch["tokens"].tolist()) <= batching.get("max_tokens", 999) for batch in batches)


@settings(max_examples=30)
@given(steps, orders)
def test_parts_of_a_view_mix(view_of, steps, order):
    dataset, records = view_of(120, [*steps, ("join", 0)])
    if len(records) > 3:
        mixed = rk.mix(dataset.split([0.4, 0.6]))
        assert as_set(records_of(mixed.stream(batch_size=5, **order))) == as_set(records)


def test_a_state_is_refused_by_every_other_view(corpus_of, tmp_path):
    dataset = corpus_of(120)
    others = [rk.open(write_records(tmp_path / f"{n}.rio", [{"x": n}] * 120)) for n in range(2)]
    views = [
        lambda: dataset,
        *(lambda n=n: dataset.filter([number != n for number in range(120)]) for n in (3, 4)),
        *(
            lambda s=s, by=by: dataset.split([0.5, 0.5], s, **{by: "id"})[0]
            for s in (0, 1)
            for by in ("stratify", "group")
        ),
        *(lambda other=other: dataset.join(other) for other in others),
        *(lambda n=n, how=how: dataset.pack(n, CUT, how) for n in (30, 31) for how in ("best_fit", "concat")),
        *(lambda how=how: dataset.pack(9, CUT, too_long=how) for how in ("skip", "truncate", "split")),
    ]
    for saving, loading in itertools.product(views, repeat=2):
        state, stream = saving().stream(batch_size=2).state_dict(), loading().stream(batch_size=2)
        with contextlib.nullcontext() if saving is loading else pytest.raises(rk.RecordKitError, match="other data"):
            stream.load_state_dict(state)


@pytest.mark.parametrize("name", ["a.tfrecord", "a.recordio", "shards"])
def test_other_dialects_and_folders_give_the_same_views(corpus_of, tmp_path, name):
    native = rk.open(corpus_of(120)._view.files[0].file.name, columns=["id", "tokens", "mask"])
    native.metadata.clear()
    rk.convert(native, tmp_path / name, **{"shard_size": "2KB"} if name == "shards" else {})
    other = rk.open(tmp_path / name)  # Each dialect has names and types of its own.
    native = rk.open(write_records(tmp_path / "b.rio", listed(other), types=dict(other.schema)))
    scores = rk.open(write_records(tmp_path / "scores.rio", [{"score": n / 2} for n in range(120)]))
    names = [name for name, type in native.schema.items() if type.levels][-2:]
    for strategy in ("best_fit", "concat"):
        views = [
            each.join(scores).filter(lambda batch: batch["score"].data % 2 < 1.5).pack(16, names, strategy, "split")
            for each in (native, other)
        ]
        assert records_of(views[1].stream(batch_size=5)) == listed(views[0]) != []


def test_a_view_feeds_the_reader_op(corpus_of):
    rows = corpus_of(120).filter([number % 2 == 0 for number in range(120)]).pack(40, CUT)
    reader = ops.batch(ops.open_files(rows), len(rows))
    with runtime.Tape():
        assert ops.read(reader)["tokens"].tolist() == [row["tokens"] for row in listed(rows)]
