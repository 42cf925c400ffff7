"""Small files of each dialect, and protobuf spelled out by hand."""

import random

import recordkit as rk
from recordkit.kernels.wire import to_varint

VARIANTS = [
    *[("fluid", codec) for codec in ("none", "snappy")],
    *[(name, codec) for name in ("paddle-go", "elasticdl") for codec in ("none", "snappy", "gzip")],
    *[("tfrecord", codec) for codec in ("none", "gzip", "zlib")],
    ("mxnet", "none"),
    ("sagemaker", "none"),
]
UNCHECKED = ("mxnet", "sagemaker")


def write_records(path, records, format=None, codec=None):
    with rk.RecordWriter(path, format=format, codec=codec, overwrite=True) as writer:
        for record in records:
            writer.write(record)
    return path


def write_fields(path, records, **options):
    with rk.Writer(path, overwrite=True, **options) as writer:
        for record in records:
            writer.write(record)
    return path


def some_records(count, seed=0):
    """Distinct, of every length modulo 4, and half compressible."""
    generator = random.Random(seed)
    return [b"%d:" % number + generator.randbytes(generator.randrange(30)) * 2 for number in range(count)]


def field(number, *parts):
    value = b"".join(parts)
    return to_varint(number << 3 | 2) + to_varint(len(value)) + value


def entry(name, value, number=1):
    return field(number, field(1, name), field(2, value))


def ints(*values):
    return field(3, field(1, *map(to_varint, values)))


def example(**features):
    return field(1, *(entry(name.encode(), value) for name, value in features.items()))
