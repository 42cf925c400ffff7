import json
import os

import recordkit as rk


def records_in(path, **options):
    dataset = rk.open(path, **options)
    return dataset.take(range(len(dataset))).tolist()


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def contents(folder):
    """Every file below a folder, hidden ones too, by its relative path."""
    return {os.path.relpath(path, folder): path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def make_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def reviews(count, first=0):
    return [
        {"id": n, "tokens": [n * 7919 % 50000] * (n % 9), "text": f"review {n}"} for n in range(first, first + count)
    ]
