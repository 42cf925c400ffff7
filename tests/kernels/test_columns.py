"""The compiled builder against its twin, which parses with the standard library."""

import datetime as dt
import json
import random
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordkit.kernels import twin_of
from recordkit.kernels.columns import NUMBER_SOURCES, ColumnBuilder
from recordkit.kernels.json_spans import line_spans
from recordkit.tensor.values.exact import time_from_text
from recordkit.tensor.values.from_python import RecordBuilder
from tests.tensor.records import ANY_JSON, RECORDS

LIMIT = 1 << 29
SAMPLE = {
    "tokens": [1, 23, 456, 7890, 12345, 678901, 2345678, 90123456, 0, 10, -3, 4, 5],
    "narrow": [1, 22, 255, 0, 100, 7, 8, 9, 10, 11],
    "text": 'plain words é € 😀 "\\ \n \x01',
    "chat": [{"role": "user", "score": 1.5e-7, "ok": True}, None, {}],
    "box": [[1, 2.5], [3, 4]],
    "any": {"k": [1.25, -0, None, "é\t"], "j": {"k": 1e22}},
    "unwanted": [{"a": [1.5, "b"]}],
}
TYPES = {"narrow": "uint8[*]", "box": "float32[2,2]", "any": "json"}


def plan_for(records, types=None):
    builder = RecordBuilder(types, wants=lambda name: name != "unwanted")
    for record in records:
        builder.append(record)
    builder.take()
    return builder.columns.plan


def contents(builder):
    return (
        len(builder),
        builder.nbytes,
        [
            (data.dtype, data.shape, data.tobytes(), [each.tolist() for each in lod], repr(nulls))
            for data, lod, nulls in builder.take()
        ],
    )


def refused_texts(plan, texts):
    """Check that the twin takes all that the kernel takes, with the same result. Returns what only the twin takes."""
    kernel, twin, refused = ColumnBuilder(plan), twin_of(ColumnBuilder)(plan), []
    for text in texts:
        span = np.array([[0, len(text)]])
        if kernel.parse(text, span, 0, LIMIT):
            assert twin.parse(text, span, 0, LIMIT), text
        elif twin_of(ColumnBuilder)(plan).parse(text, span, 0, LIMIT):
            refused.append(text)
    assert contents(kernel) == contents(twin)
    return refused


def check_objects(plan, records):
    kernel, twin = ColumnBuilder(plan), twin_of(ColumnBuilder)(plan)
    taken = [kernel.append(record, LIMIT) for record in records]
    assert taken == [twin.append(record, LIMIT) for record in records]
    assert contents(kernel) == contents(twin)
    return taken


def spellings(record):
    yield json.dumps(record).encode()
    yield json.dumps(record, separators=(",", ":"), sort_keys=True, ensure_ascii=False).encode(errors="surrogatepass")
    yield json.dumps(record, indent="\t", separators=(" ,\r", " : ")).encode()


@given(RECORDS, st.data())
def test_any_records_give_the_same_columns(records, data):
    plan = plan_for(records[: data.draw(st.integers(1, len(records)))])
    refused_texts(plan, [text for record in records for text in spellings(record)])
    check_objects(plan, records)


@given(st.lists(ANY_JSON, max_size=6))
def test_json_fields_are_spelt_as_python_spells_them(values):
    records = [{"any": value, "unwanted": value} for value in values]
    refused_texts(plan_for([SAMPLE], TYPES), [text for record in records for text in spellings(record)])


def test_ordinary_messy_data_stays_on_the_kernel():
    plan = plan_for([SAMPLE], TYPES)
    records = [SAMPLE, {}, dict.fromkeys(SAMPLE), {"chat": [{"score": 3}, {"score": float("nan")}], "narrow": [3.0]}]
    records.append({"tokens": list(range(5000)), "narrow": [7] * 5000})
    assert refused_texts(plan, [text for record in records for text in spellings(record)]) == []
    assert all(check_objects(plan, records))


def random_floats(rng, count):
    for _ in range(count):
        yield repr(struct.unpack("d", struct.pack("Q", rng.randrange(1 << 52, 2047 << 52)))[0])
        yield repr(float(np.float32(rng.gauss(0, 3))))
        yield repr(round(rng.uniform(-1, 1) * 10 ** rng.randrange(-6, 18), rng.randrange(8)))
        yield f"{rng.randrange(10 ** rng.randrange(1, 20))}E{rng.randrange(-30, 30):+}"
        yield f"{(rng.getrandbits(53) | 1 << 53 | 1) << rng.randrange(9)}.0"  # halfway between two doubles


@pytest.mark.parametrize("type", ["float64", "json"])
def test_floats_are_exact(type):
    texts = [b'{"x":%s}' % text.encode() for text in random_floats(random.Random(0), 1500)]
    assert refused_texts(plan_for([{"x": None}], {"x": type}), texts) == []


SPELLINGS = """
0 -0 -0.0 0e999 1e999 1e-999 4.9e-324 2.2250738585072014e-308 2.2250738585072011e-308 5.684341886080802e-14
1.7976931348623158e308 1.7976931348623159e308 1e23 8.41e21 0.1000000000000000055511151231257827
9007199254740993.00000000000000000001 3.4028235e38 3.4028236e38 65519.9 65520 2.98e-8 2.99e-8 6.1e-5
01 -01 1. .5 +1 1e 1e+ - --1 0x1 1_0 NaN -NaN nan Infinity -Infinity true false True nul \u0661
"""
WHOLE = [
    sign * 2**bits + step for sign in (1, -1) for bits in (7, 8, 15, 31, 32, 53, 63, 64, 70) for step in (-1, 0, 1)
]
NUMBERS = [*SPELLINGS.split(), *WHOLE, *(f"{number}.0" for number in WHOLE)]


@pytest.mark.parametrize("type", [*NUMBER_SOURCES, "json"])
def test_numbers_at_the_edges(type):
    texts = [f'{{"x":[1,{number},1,1,1,1,1,1]}}'.encode() for number in NUMBERS]
    texts += [f'{{"x":[{number}]}}'.encode() for number in NUMBERS]
    refused_texts(plan_for([{"x": None}], {"x": f"{type}[*]"}), texts)


@pytest.mark.parametrize("target", NUMBER_SOURCES)
def test_arrays_and_scalars_of_every_dtype(target):
    values = np.array([0, 1, -1, 0.1, 200, 65519, 65520, 2**31, 2**53, 2**63, 1e-7, 1e39, np.inf])
    with np.errstate(all="ignore"):
        arrays = [values.astype(source)[n : n + 1] for source in NUMBER_SOURCES for n in range(len(values))]
    records = [{"x": value} for array in arrays for value in (array, [array[0]], array.tolist())]
    for plan in plan_for([{"x": None}], {"x": f"{target}[*]"}), plan_for([{"x": np.ones(1, target)}]):
        assert 0 < sum(check_objects(plan, records)) < len(records)


@pytest.mark.parametrize("unit", ["D", "s", "us", "ns"])
def test_times_are_those_of_the_general_path(unit):
    rng, type = random.Random(2), f"datetime64[{unit}]"
    texts = [
        f"{rng.choice([1677, 1678, 1900, 1969, 2000, 2023, 2024, 2261, 2262])}-{rng.randrange(14):02}-"
        + f"{rng.choice([0, 1, 28, 29, 30, 31, 32]):02}"
        + rng.choice(["", "T00:00:00", " 23:59:59", "T24:00:00", "T01:02", "T00:00:00.", "T01:02:03.123456789"])
        + rng.choice(["", "", ".25", "Z", "+05:30", "-23:59", "+1", "0"])
        for _ in range(1500)
    ]
    plan = plan_for([{"x": None}], {"x": type})
    assert refused_texts(plan, [json.dumps({"x": text}).encode() for text in texts]) == []
    kernel = ColumnBuilder(plan)
    taken = [text for text in texts if kernel.append({"x": text}, LIMIT)]
    assert len(taken) > 10 and list(kernel.take()[0][0]) == [time_from_text(text, np.dtype(type)) for text in taken]
    times = [dt.date(2024, 2, 29), dt.datetime(1969, 1, 1), dt.datetime(2024, 1, 1, tzinfo=dt.timezone.utc), texts[0]]
    for each in plan, plan_for([{"x": np.datetime64(0, unit)}]):
        assert check_objects(each, [{"x": time} for time in times])[0]


def test_every_short_run_of_bytes_in_a_string():
    edges = bytes(
        [0, 0x1F, 0x22, 0x5C, 0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC1, 0xC2, 0xE0, 0xED, 0xF0, 0xF4, 0xF5]
    )
    runs = [bytes([a, b]) + tail for a in edges for b in edges for tail in (b"", b"\x80", b"\x80\xbf")]
    runs += [b"\\%c" % letter for letter in range(128)]
    runs += [rb"\ud83d\uDE00", rb"\ud83d\ud83d", rb"\ude00\ud83d", rb"\ud83d\u12", rb"\u12G4", rb"\u001F\u007f\u0022"]
    texts = [b'{"%s":"%s%s"}' % (key, b"a" * (n % 9), run) for n, run in enumerate(runs) for key in (b"text", b"any")]
    assert refused_texts(plan_for([SAMPLE], TYPES), texts) == []


def mutants(rng, count):
    originals = [text for key in SAMPLE for text in spellings({key: SAMPLE[key], "text": "a"})]
    yield from (text[:size] for text in originals for size in range(len(text)))
    for _ in range(count):
        text = bytearray(rng.choice(originals))
        for _ in range(rng.randrange(1, 3)):
            at, start = rng.randrange(len(text)), rng.randrange(len(text))
            new = rng.choice([b"", bytes([rng.choice(b'{}[],:"\\-.e019 n\xff')]), text[start : start + 12]])
            text[at : at + rng.randrange(2)] = new
        yield bytes(text)


def test_damaged_text_is_refused_or_read_as_the_standard_library_reads_it():
    assert len(refused_texts(plan_for([SAMPLE], TYPES), mutants(random.Random(1), 6000))) < 30


def test_repeated_keys_deep_values_and_wrong_spans_are_refused():
    builder = ColumnBuilder(plan_for([SAMPLE], TYPES))
    deep = b'{"any":' + b"[" * 100_000 + b"]" * 100_000 + b"}"
    for text in (b'{"text":"a","text":"b"}', b'{"any":{"a":1,"\\u0061":2}}', b'{"unwanted":{"a":1,"a":2}}', deep):
        assert builder.parse(text, line_spans(text), 0, LIMIT) == 0
    for span in ([-1, 2], [3, 9], [2, 0]):
        assert builder.parse(b"{}", np.array([span]), 0, LIMIT) == 0
    assert (len(builder), builder.nbytes) == (0, 0)


def test_sizes_are_limited():
    builder, text = ColumnBuilder(plan_for([{"x": [1]}])), b'{"x":[1]}\n' * 9
    assert [builder.append({"x": [1, 2]}, limit) for limit in (23, 24)] == [False, True]
    assert builder.parse(text, line_spans(text), 2, 24 + 3 * 16) == 5
