"""Servers on loopback: a web server that fails on request, and moto's S3."""

import contextlib
import hashlib
import os
import re
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.needs import need_module

S3_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "no_proxy": "127.0.0.1,localhost",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


class WebServer(ThreadingHTTPServer):
    """Serves `files` by path, which is all that reading from S3 takes too. Each of `faults` spoils one request."""

    request_queue_size = 128

    def __init__(self, handler=None):
        super().__init__(("127.0.0.1", 0), handler or Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.requests = {}, [], []
        self.redirects, self.fault_headers, self.sent_bytes = {}, {}, 0
        self.honours_ranges = self.gives_versions = True
        self.before_reply = lambda: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], ConnectionError):  # a client may hang up on a reply that it does not want
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers))
        server.before_reply()
        fault = server.faults.pop(0) if server.faults else None
        content = server.files.get(unquote(self.path.partition("?")[0]))
        if fault == "drop":
            self.close_connection = True
            return
        if fault == "page":
            self.reply(200, {"Content-Type": "text/html"}, b"<h1>Back in a minute</h1>")
            return
        if location := "/maintenance" if fault == "led astray" else server.redirects.get(self.path):
            server.files.setdefault("/maintenance", b"Back in a minute")
            self.reply(302, {"Location": location}, b"")
            return
        if isinstance(fault, int) or content is None:
            self.reply(fault or 404, server.fault_headers, b"")
            return
        headers = {"ETag": f'"{hashlib.md5(content).hexdigest()}"'} if server.gives_versions else {}
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        if not asked or not server.honours_ranges or fault == "whole":
            self.reply(200, headers, content, fault)
            return
        wanted = slice(int(asked[1]), int(asked[2]) + 1) if asked[1] else slice(-int(asked[2]), None)
        start, stop, _ = wanted.indices(len(content))
        if start >= stop:
            self.reply(416, {"Content-Range": f"bytes */{len(content)}"}, b"")
            return
        start += fault == "elsewhere"
        stop = (start + stop + 1) // 2 if fault == "short" else stop
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(content)}"
        self.reply(206, headers, content[start:stop], fault)

    def reply(self, status, headers, body, fault=None):
        if fault == "spoiled":
            body = bytes(len(body))
        self.server.sent_bytes += len(body)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)
        self.close_connection = fault == "cut"

    def log_message(self, *_):
        pass


class Gateway(WebServer):
    """Stands before an S3 server. `refuse(method, path, headers)` may give the status and code of an error instead."""

    def __init__(self, target):
        super().__init__(GatewayHandler)
        self.target, self.refuse = target.removeprefix("http://"), lambda *_: None


class GatewayHandler(Handler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((f"{self.command} {self.path}", self.headers))
        if refusal := self.server.refuse(self.command, self.path, self.headers):
            error = f"<Error><Code>{refusal[1]}</Code><Message>Refused</Message></Error>".encode()
            self.reply(refusal[0], {}, b"" if self.command == "HEAD" else error)
            return
        with contextlib.closing(HTTPConnection(self.server.target)) as connection:
            headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
            connection.request(self.command, self.path, body, headers)
            response = connection.getresponse()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.read())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def moto_server():
    """The address of an S3 server that has a bucket named `bucket`."""
    need_module("moto")
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    server = subprocess.Popen(
        command, env=os.environ | S3_ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        while server.poll() is None:
            with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(urllib.request.Request(f"http://127.0.0.1:{port}/bucket", method="PUT")).close()
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()
