"""The ways by which a request reaches a web server."""

import numpy as np
import pytest

from recordkit.errors import StorageError
from recordkit.storage import Storage
from tests.storage.servers import free_port

CONTENT = np.random.default_rng(0).bytes(1_000_000)
SIGNED = "/a%7Eb?credential=key%2F2026%2Fs3&name=%22a%3Bb%22%2C%7E"


def reads_rightly(file):
    return all(file.read(at, 1000) == CONTENT[at : at + 1000] for at in range(100_000, 900_000, 200_000))


@pytest.fixture
def url(web, other_web):
    other_web.files["/a~b"], web.redirects["/a"] = CONTENT, other_web.url + SIGNED
    return f"{web.url}/a"


def test_a_signed_address_is_followed_to_the_letter_and_only_on_opening(web, other_web, url):
    assert reads_rightly(Storage().open(url))
    assert {path for path, _ in other_web.requests} == {SIGNED} and len(web.requests) == 2


def test_a_relative_address_with_a_space_is_followed(web):
    web.files["/files/a b"], web.redirects["/old/a"] = CONTENT, "../files/a b"
    assert reads_rightly(Storage().open(f"{web.url}/old/a"))


def test_an_expired_address_is_renewed(web, other_web, url):
    file = Storage().open(url)
    other_web.files, web.redirects["/a"] = {"/renewed": CONTENT}, f"{other_web.url}/renewed"
    other_web.faults = [403]
    assert reads_rightly(file) and len(web.requests) == 3


def test_a_stray_redirect_is_not_remembered(web):
    web.files["/a"] = CONTENT
    file = Storage().open(f"{web.url}/a")
    web.faults = ["led astray"]
    assert reads_rightly(file) and [path for path, _ in web.requests].count("/maintenance") == 1


def test_opening_again_finds_where_the_address_leads_now(web, other_web, url):
    old = Storage().open(url)
    other_web.files["/new"], web.redirects["/a"] = CONTENT[::-1], f"{other_web.url}/new"
    assert Storage().open(url).read(500_000, 9) == CONTENT[::-1][500_000:500_009] and reads_rightly(old)


def test_a_circle_of_redirects_is_an_error(web):
    web.redirects["/a"] = "/a"
    with pytest.raises(StorageError, match="redirected more than"):
        Storage().open(f"{web.url}/a")


HEADERS = {"headers": {"authorization": "Bearer dummy", "Cookie": "dummy=1", "User-Agent": "trainer"}}


@pytest.mark.parametrize("options", [HEADERS, {"client_kwargs": HEADERS}], ids=["of a request", "of the session"])
def test_credentials_stay_with_their_server(web, other_web, url, options):
    assert reads_rightly(Storage(options).open(url))
    sent = [
        {tuple(headers[name] for name in HEADERS["headers"]) for _, headers in server.requests}
        for server in (web, other_web)
    ]
    assert sent == [{("Bearer dummy", "dummy=1", "trainer")}, {(None, None, "trainer")}]


@pytest.fixture
def proxy(other_web, monkeypatch):
    monkeypatch.setenv("http_proxy", other_web.url)
    monkeypatch.setenv("no_proxy", "localhost")
    return other_web


def test_files_and_index_pages_come_through_the_proxy_of_the_environment(proxy):
    folder = f"http://127.0.0.1:{free_port()}/train/"
    proxy.files = {folder: b'<a href="a">a</a>', f"{folder}a": CONTENT}
    (url,) = Storage().list(folder)
    assert reads_rightly(Storage().open(url))


def test_a_proxy_can_be_left_out(web, proxy, monkeypatch):
    web.files["/a"] = CONTENT
    assert reads_rightly(Storage({"client_kwargs": {"trust_env": False}}).open(f"{web.url}/a"))
    monkeypatch.setenv("no_proxy", "localhost,127.0.0.1")
    assert reads_rightly(Storage().open(f"{web.url}/a")) and not proxy.requests
