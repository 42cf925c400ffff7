import warnings

import pytest

import recordkit as rk


def converted(folder, *contents, name="in.csv", **options):
    """The dataset that files with these contents give."""
    paths = [folder / (f"{number}-{name}" if number else name) for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    rk.convert(paths, folder / "out.rio", overwrite=True, **options)
    return rk.open(folder / "out.rio")


def records_of(dataset):
    return dataset.take(range(len(dataset))).tolist()


def read(folder, *contents, **options):
    """The records, with no warning on the way."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", rk.RecordKitWarning)
        return records_of(converted(folder, *contents, **options))


def warned(folder, pattern, *contents, **options):
    """The records, with one warning on the way, which matches the pattern."""
    with pytest.warns(rk.RecordKitWarning, match=pattern) as caught:
        records = records_of(converted(folder, *contents, **options))
    assert len(caught) == 1
    return records


def refused(folder, pattern, *contents, **options):
    with pytest.raises(rk.RecordKitError, match=pattern):
        read(folder, *contents, **options)


def column(folder, cells, delimiter=",", **options):
    """The type and values of a column of these cells, with another column beside it."""
    content = f"id{delimiter}x\n" + "".join(f'{row}{delimiter}"{cell}"\n' for row, cell in enumerate(cells))
    dataset = converted(folder, content, **options)
    return dataset.schema["x"], [record["x"] for record in records_of(dataset)]
