"""The part of S3 that reading takes, on loopback, with a delay before each reply.

It sends straight from the page cache. A full S3 server would be slow enough to hide the delay.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def serving(folder: Path, delay: float) -> Iterator[str]:
    """The address of a server, in a process of its own, whose every bucket is `folder`."""
    context = multiprocessing.get_context("spawn")
    ports = context.Queue()
    server = context.Process(target=_serve, args=(folder, delay, ports))
    server.start()
    try:
        yield f"http://127.0.0.1:{ports.get(timeout=60)}"
    finally:
        server.kill()
        server.join()


def _serve(folder: Path, delay: float, ports: Any) -> None:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_HEAD(self) -> tuple[Path, int, int]:
            time.sleep(delay)
            path = folder / Path(self.path).name
            size = path.stat().st_size
            first, last = self.headers.get("Range", f"0-{size}").removeprefix("bytes=").split("-")
            start, stop, _ = (slice(int(first), int(last) + 1) if first else slice(-int(last), None)).indices(size)
            self.send_response_only(206 if "Range" in self.headers else 200)
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
            self.send_header("Content-Length", str(stop - start))
            self.send_header("ETag", f'"{size}"')
            self.end_headers()
            return path, start, stop

        def do_GET(self) -> None:
            path, start, stop = self.do_HEAD()
            with path.open("rb") as file:
                self.connection.sendfile(file, start, stop - start)

    ThreadingHTTPServer.request_queue_size = 256
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    ports.put(server.server_port)
    server.serve_forever()
