import itertools
import threading

import pytest

from recordkit.conversion.handover import consume_behind
from recordkit.threads import ordered_map


def then_failing(items, error):
    yield from items
    raise error


def test_results_come_in_order_with_few_items_drawn_ahead():
    items = itertools.count()
    results = ordered_map(lambda item: -item, items, 3)
    assert list(itertools.islice(results, 20)) == [-item for item in range(20)]
    assert next(items) == 23


def test_the_earlier_fault_is_the_one_raised():
    with pytest.raises(ZeroDivisionError):
        list(ordered_map(lambda item: 1 / item, then_failing([1, 0], KeyError), 4))
    with pytest.raises(ZeroDivisionError):
        consume_behind(lambda items: [1 / item for item in items], then_failing([1, 0], KeyError))


def test_a_failing_consumer_stops_an_endless_producer():
    with pytest.raises(ZeroDivisionError):
        consume_behind(lambda items: [1 / (item - 5) for item in items], itertools.count())


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_a_consumer_never_takes_a_failure_for_the_end(error):
    finished, threads = [], threading.active_count()
    with pytest.raises(error):
        consume_behind(lambda items: finished.append(list(items)), then_failing(range(9), error))
    assert not finished and threading.active_count() <= threads
