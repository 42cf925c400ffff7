"""Coverage-guided fuzzing of the parsers and kernels, under AddressSanitizer. Needs clang and `pip install atheris`.

    python tools/fuzz.py WORK_FOLDER --seconds 60 [TARGET ...]

The kernels are built in a copy of the package, in which every CRC is 0, so that mutations get past the checksums.
The folder keeps the build and the corpus for the next run, and gets a file for each input that fails.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import sysconfig
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
TARGETS = ("dialects", "payloads", "native", "lz4", "lzi", "json")
RECORDS = [
    {"n": 300, "tokens": [1, 70_000, -1] * 9, "x": [0.5], "text": "é" * 40, "steps": [[1], []]},
    {"n": None, "tokens": list(range(200)), "x": [], "text": None, "steps": []},
]
NESTED = {"meta": {"id": 1.5, "tags": [{"k": "v"}, None]}, "flag": True}
JSON = b'{"a": [1, -2.5e3, null], "b": {"c": "\\u00e9\\n"}, "d": [{"e": true}], "f": 18446744073709551615}\n'


def build(work: Path) -> None:
    package = work / "recordkit"
    shutil.copytree(
        ROOT / "recordkit", package, ignore=shutil.ignore_patterns("*.so", "__pycache__"), dirs_exist_ok=True
    )
    kernels = package / "kernels"
    newest_header = max(path.stat().st_mtime for path in kernels.iterdir() if path.suffix in (".h", ".pxi", ".pxd"))
    (kernels / "checksum.h").write_text(
        "#include <stddef.h>\n#include <stdint.h>\nstatic void rk_crc32c_init(void) {}\n"
        "static uint32_t rk_crc32c(uint32_t crc, const void *data, size_t size) {\n"
        "    return size ? 0 & *(volatile const char *)((const char *)data + size - 1) : 0;\n}\n"
    )
    for source in sorted(kernels.glob("*.pyx")):
        code, library = source.with_suffix(".c"), source.with_suffix(".so")
        if not library.exists() or library.stat().st_mtime < max(source.stat().st_mtime, newest_header):
            directives = "boundscheck=False,wraparound=False,cdivision=True"
            cython = [sys.executable, "-m", "cython", "-3", "-X", directives, "-I", str(work)]
            subprocess.run([*cython, source, "-o", code], check=True)
            flags = ["-g", "-fwrapv", "-fPIC", "-shared", "-fsanitize=address,fuzzer-no-link"]
            subprocess.run(["clang", *flags, f"-I{sysconfig.get_path('include')}", code, "-o", library], check=True)


def run(work: Path, target: str, seconds: int) -> int:
    import atheris

    environment = {
        **os.environ,
        "LD_PRELOAD": str(Path(atheris.path()) / "asan_with_fuzzer.so"),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        "PYTHONMALLOC": "malloc",
        "PYTHONPATH": os.pathsep.join([str(work), os.environ.get("PYTHONPATH", "")]),
    }
    options = [f"-max_total_time={seconds}", "-max_len=4096", "-timeout=20", f"-artifact_prefix={work}/{target}-"]
    command = [sys.executable, __file__, "--inside", target, str(work / target), *options]
    return subprocess.run(command, env=environment, cwd=work, check=False).returncode


def fuzz(target: str, corpus: Path) -> None:
    """Runs in the sanitized process."""
    import atheris

    with atheris.instrument_imports(include=["recordkit"], enable_loader_override=False):
        import recordkit as rk
        from recordkit.formats.containers import chunked
        from recordkit.formats.scanned import detection, table  # noqa: F401 - so that they are instrumented
    assert Path(rk.__file__).parents[1] == corpus.parent
    chunked.FLUID._checksum = chunked.PADDLE_GO._checksum = lambda data: 0
    warnings.simplefilter("ignore", rk.RecordKitWarning)
    corpus.mkdir(exist_ok=True)
    attempt = globals()[f"_{target}"](corpus, corpus.with_suffix(".input"))

    def test_one(data: bytes) -> None:
        with contextlib.suppress(rk.RecordKitError):
            attempt(data)

    atheris.Setup([sys.argv[0], *sys.argv[3:]], test_one)
    atheris.Fuzz()


def _write(path: Path, records: list[Any], **options: Any) -> None:
    import recordkit as rk

    with rk.Writer(path, overwrite=True, **options) as writer:
        for record in records:
            writer.write(record)


def _file_reader(scratch: Path) -> Callable[[bytes], None]:
    import recordkit as rk

    def attempt(data: bytes) -> None:
        scratch.write_bytes(data)
        rk.verify(scratch)
        dataset = rk.open(scratch)
        with contextlib.suppress(rk.RecordKitError):
            dataset.take(range(min(len(dataset), 100))[::-2]).tolist()
        for batch in dataset.stream(batch_size=4096, threads=1):
            batch[:100].tolist()

    return attempt


def _dialects(corpus: Path, scratch: Path) -> Callable[[bytes], None]:
    from recordkit.formats.scanned.table import DIALECTS

    numbers = [{"x": [[1], []], "y": 0.5}] * 2
    own = {"fluid": numbers, "sagemaker": [{"x": [1], "label": 0.5}], "mxnet": [{"image": b"\n#\xd7\xce", "label": 1}]}
    for dialect in DIALECTS:
        for codec in dialect.codecs:
            _write(
                corpus / f"{dialect.name}-{codec}", own.get(dialect.name, RECORDS) * 2, format=dialect.name, codec=codec
            )
    return _file_reader(scratch)


def _native(corpus: Path, scratch: Path) -> Callable[[bytes], None]:
    from recordkit.formats.native import encoding

    for encoding.PAGE_BYTES in (64, 1024):
        for codec in ("none", "lz4", "zstd"):
            _write(corpus / f"{codec}-{encoding.PAGE_BYTES}", [*RECORDS, NESTED, *RECORDS], codec=codec)
    shutil.copy(ROOT / "tests/golden/grown-v1.rio", corpus)
    return _file_reader(scratch)


def _payloads(corpus: Path, scratch: Path) -> Callable[[bytes], None]:
    """Whatever a decoder agrees to learn, it must decode."""
    import json

    import numpy as np

    from recordkit.formats.payloads.survey import DECODERS
    from recordkit.kernels.spans import Spans

    samples = ROOT / "tests/data/formats"
    for entry in json.loads((samples / "manifest.json").read_text())["files"]:
        if "decoded" in entry and entry["codec"] == "none":  # their checksums are real, so cut off the first header
            data = (samples / entry["path"]).read_bytes()
            start, at = {"fluid": (24, 20), "tfrecord": (12, 0)}.get(entry["dialect"], (8, 4))
            (corpus / entry["file_sha256"]).write_bytes(data[start:][: int.from_bytes(data[at : at + 3], "little")])

    def attempt(data: bytes) -> None:
        records = Spans(np.frombuffer(data, np.uint8).copy(), np.zeros(2, np.int64), np.full(2, len(data)))
        for decoder in (create() for create in DECODERS.values()):
            try:
                decoder.learn(records)
            except ValueError:
                continue
            for tensor in decoder.decode(records, decoder.schema):
                assert len(tensor) == decoder.count(records)
                assert not tensor.lod or tensor.lod[-1][-1] == len(tensor.data)

    return attempt


def _unpack_page(dtype: str, role: int, narrow: int, codec: int, size: int, stored: bytes) -> None:
    """Decode a chunk that is just this page. Each array is one of its own, so that the sanitizer knows its ends."""
    import numpy as np

    from recordkit.formats.native.frames import CHUNK, Frame
    from recordkit.kernels.gather import FieldLayout
    from recordkit.kernels.unpack import ENTRY, PackedChunk, Unpacker

    table = ENTRY.pack(0, role, 0, narrow, codec, size, len(stored), 0)
    frame = Frame(CHUNK, 0, 0, 0, size // 2, len(table), 0, len(stored))
    head, body = (np.frombuffer(part, np.uint8).copy() for part in (frame.pack() + table, stored))
    unpacker = Unpacker([FieldLayout(1, 2, np.dtype(dtype), ())], [0], 1, False, None)
    chunk = PackedChunk(head, 0, body, 0, len(body), frame.records)
    unpacker.unpack([chunk], None, lambda size: np.empty(size, np.uint8), False)


def _lz4(corpus: Path, scratch: Path) -> Callable[[bytes], None]:
    from recordkit.formats.codecs import compress
    from recordkit.kernels.unpack import LENGTHS, LZ4, VALUES

    for number, plain in enumerate([JSON * 8, bytes(800), bytes(range(9)) * 80]):
        (corpus / str(number)).write_bytes(len(plain).to_bytes(2, "little") + bytes(compress("lz4", plain)))

    def attempt(data: bytes) -> None:
        for role, narrow in [(VALUES, 0), (LENGTHS, 3)]:
            _unpack_page("uint8", role, narrow, LZ4, int.from_bytes(data[:2], "little"), data[2:])

    return attempt


def _lzi(corpus: Path, scratch: Path) -> Callable[[bytes], None]:
    import numpy as np

    from recordkit.kernels import lzi
    from recordkit.kernels.unpack import LZ4, LZI, VALUES

    for bits in (16, 17, 18, 20, 24):
        items = np.tile(np.arange(60, dtype=np.uint32) ** 5 % (1 << bits), 5)
        (corpus / str(bits)).write_bytes(len(items).to_bytes(2, "little") + (lzi.encode(items, True) or b""))

    def attempt(data: bytes) -> None:
        for width, codec in [(2, LZI), (4, LZI), (4, LZI + LZ4)]:
            _unpack_page(f"u{width}", VALUES, 0, codec, width * int.from_bytes(data[:2], "little"), data[2:])

    return attempt


def _json(corpus: Path, scratch: Path) -> Callable[[bytes], None]:
    import recordkit as rk

    (corpus / "lines").write_bytes(JSON * 3)  # the kernel takes over once a record has shown the types
    (corpus / "array").write_bytes(b"[" + b",".join([JSON] * 3) + b"]")

    def attempt(data: bytes) -> None:
        scratch.write_bytes(data)
        rk.convert(scratch, scratch.with_suffix(".rio"), input_format="jsonl", overwrite=True, jobs=1)

    return attempt


def main() -> None:
    if sys.argv[1:2] == ["--inside"]:
        fuzz(sys.argv[2], Path(sys.argv[3]))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=lambda path: Path(path).resolve(), help="a folder outside the repository")
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    arguments = parser.parse_intermixed_args()
    if arguments.work.is_relative_to(ROOT):
        parser.error("the work folder must lie outside the repository")
    build(arguments.work)
    failed = [target for target in arguments.targets or TARGETS if run(arguments.work, target, arguments.seconds)]
    sys.exit(f"Findings in: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
