import io
import json
import os
import re
import tarfile
import zipfile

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


def converted(inputs, folder, **options):
    """Convert the inputs to a file in the folder, and return its records."""
    rk.convert(inputs, folder / "converted.rio", overwrite=True, **options)
    return records_in(folder / "converted.rio")


def quoted_in(message):
    """Return the paths that a message quotes, so that a test can follow its advice."""
    return re.findall(r"'([^']*)'", str(message))


def tar(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return buffer.getvalue()
