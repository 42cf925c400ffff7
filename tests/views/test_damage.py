"""Damage costs a view the records or rows that it touches, and changes no others."""

import contextlib

import pytest

import recordkit as rk
from recordkit.kernels.unpack import LENGTHS, VALUES
from tests.builders import flat, flip, pages_of, write_records
from tests.views.model import CUT, corpus, listed

pytestmark = pytest.mark.filterwarnings("ignore::recordkit.RecordKitWarning")
VIEWS = {
    "filter": lambda dataset, scores: dataset.filter([number % 5 > 0 for number in range(120)]),
    "join": lambda dataset, scores: scores.join(dataset),
    "concat": lambda dataset, scores: dataset.pack(16, CUT, "concat"),
    "best fit": lambda dataset, scores: dataset.pack(16, CUT, too_long="split"),
    "part of a packed join": lambda dataset, scores: dataset.join(scores).pack(16, CUT, "concat")[1:],
}


def damage(path, role):
    """Spoil a page of tokens in the fourth chunk, and return the records that this costs."""
    flip(path, next(offset for *key, offset, _ in pages_of(path, 3) if key == [1, role]))
    return {
        number
        for each in rk.verify(path).damage
        for number in range(each.first_record, each.first_record + each.records)
    }


def is_touched(record, lost):
    return not lost.isdisjoint(record["id"] if isinstance(record["id"], list) else [record["id"]])


def readable(view):
    found = []
    for number in range(len(view)):
        with contextlib.suppress(rk.CorruptionError):
            found += view.take([number]).tolist()
    return found


@pytest.mark.parametrize("make", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("role", [VALUES, LENGTHS], ids=["values", "lengths"])
@pytest.mark.parametrize("batching", [{"batch_size": 4}, {"max_tokens": 40, "length_of": "tokens"}])
@pytest.mark.parametrize("order", [{}, {"shuffle": True, "window": None}])
def test_skipping_costs_only_what_is_touched(tmp_path, make, role, batching, order):
    scores = rk.open(write_records(tmp_path / "b.rio", [{"score": number} for number in range(120)]))
    view = make(corpus(tmp_path / "a.rio", 120), scores)
    records, lost = listed(view), damage(tmp_path / "a.rio", role)
    streams = [view.stream(rank=rank, world_size=2, on_damage="skip", **order, **batching) for rank in range(2)]
    batches = [[batch.tolist() for batch in stream] for stream in streams]
    kept = readable(view)
    assert kept == [record for record in records if record in kept or not is_touched(record, lost)]
    assert sorted(map(repr, flat(flat(batches)))) == sorted(map(repr, kept)) and len(batches[0]) == len(batches[1])
    assert sum(stream.skipped_records for stream in streams) == len(records) - len(kept) > 0
    with pytest.raises(rk.CorruptionError, match=r"a\.rio, byte"):
        list(view.stream(**order, **batching))


@pytest.mark.parametrize(("strategy", "role"), [("best_fit", VALUES), ("concat", VALUES), ("concat", LENGTHS)])
def test_damage_does_not_change_a_packing(tmp_path, strategy, role):
    rows = listed(corpus(tmp_path / "a.rio", 120).pack(32, CUT, strategy))
    lost = damage(tmp_path / "a.rio", role)
    packed = rk.open(tmp_path / "a.rio").pack(32, CUT, strategy)
    intact = [number for number, row in enumerate(rows) if not is_touched(row, lost)]
    assert len(packed) == len(rows) and packed.take(intact).tolist() == [rows[number] for number in intact]


@pytest.mark.parametrize("strategy", ["best_fit", "concat"])
def test_a_damaged_page_of_a_long_record_costs_only_its_own_rows(tmp_path, strategy):
    path = write_records(tmp_path / "a.rio", [{"tokens": list(range(1000, 2000))}], 1 << 20, 100, codec="none")
    flip(path, pages_of(path, 0)[4][2])  # The first page has the length, and each of the others 100 tokens.
    stream = rk.open(path).pack(40, strategy=strategy, too_long="split").stream(batch_size=25, on_damage="skip")
    assert flat(batch["tokens"].data.tolist() for batch in stream) == [*range(1000, 1280), *range(1400, 2000)]


def test_best_fit_refuses_to_plan_around_lost_lengths(tmp_path):
    dataset = corpus(tmp_path / "a.rio", 120)
    damage(tmp_path / "a.rio", LENGTHS)
    with pytest.raises(rk.CorruptionError, match="repair"):
        dataset.pack(32, CUT)


def test_a_filter_gets_past_damage_to_a_field_that_it_is_not_given(tmp_path):
    dataset = corpus(tmp_path / "a.rio", 120)
    damage(tmp_path / "a.rio", VALUES)
    with pytest.raises(rk.CorruptionError, match=r"a\.rio, byte.*columns=.*repair"):
        dataset.filter(lambda batch: batch["id"] < 50)
    assert len(dataset.filter(lambda batch: batch["id"] < 50, columns="id")) == 50
