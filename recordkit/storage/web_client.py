"""Range requests over HTTP: through the user's proxy, and straight to where a redirect has led before."""

from __future__ import annotations

import contextlib
import urllib.request
from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urljoin

import aiohttp
import fsspec
from multidict import CIMultiDict
from yarl import URL

from recordkit.storage import network, refusals
from recordkit.storage.downloads import Downloads, version_of_range
from recordkit.storage.remote_input import Reply, Request, parse_content_range, range_header

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=30)  # The default ends a download at five minutes.
_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10
_MOST_ROUTES = 16384
_CREDENTIALS = ("authorization", "cookie")


class Route(NamedTuple):
    """This is where the redirects of a URL end."""

    address: str
    version: str = ""
    """The Hugging Face Hub names the file's version in its redirect, whichever of its stores it then leads to."""


class WebClient:
    """A client belongs to one process. `options` are those of fsspec's HTTP file system."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = {**options, "client_kwargs": {"timeout": _TIMEOUT} | options.get("client_kwargs", {})}
        self._system = self._new_system(self._options)
        self._routes: dict[tuple[str, int | None, str | None], Route] = {}
        self._anonymous_session: aiohttp.ClientSession | None = None

    @staticmethod
    def of(options: Mapping[str, Any]) -> WebClient:
        return network.per_process(("web", repr(options)), lambda: WebClient(options))

    async def get(self, request: Request, headers: Mapping[str, str] | None = None) -> Reply:
        """Make one attempt at a range."""
        if reply := _downloads().read(request):
            return reply
        key = request.url, request.file_size, request.version
        if route := self._routes.get(key):
            try:
                reply, _ = await self._get_from(route, request, headers or {})
                if request.is_met_by(reply):
                    return reply
            except Exception as error:
                if refusals.may_pass(error):
                    self._routes.pop(key, None)
                    raise
            self._routes.pop(key, None)  # Its signature has expired, most likely.
        reply, route = await self._get_from(Route(request.url), request, headers or {})
        if route.address != request.url:
            self._routes[request.url, reply.file_size, reply.version] = route
            if len(self._routes) > _MOST_ROUTES:
                del self._routes[next(iter(self._routes))]
        return reply

    async def locate(self, url: str) -> URL:
        """Return where `url` leads, if anything is there."""
        async with self._following(Route(url), url, {"Range": range_header(0, 1)}) as (response, _):
            if response.status != 416:
                response.raise_for_status()
            return response.url

    def links(self, url: str) -> list[str]:
        """Return the links on an index page. This blocks."""
        options = self._proxy_for(URL(url)) | self._options
        return network.per_process(("index", repr(options)), lambda: self._new_system(options)).ls(url, detail=False)

    async def _get_from(self, route: Route, request: Request, headers: Mapping[str, str]) -> tuple[Reply, Route]:
        headers = {**headers, "Range": range_header(request.start, request.stop), "Accept-Encoding": "identity"}
        async with self._following(route, request.url, headers) as (response, route):
            reply = await _reply_of(response, request, route.version)
            if response.content_type == "text/html" and not request.is_met_by(reply):
                raise ConnectionError("the server sends a web page in its place, as during maintenance")
            return reply, route

    @contextlib.asynccontextmanager
    async def _following(
        self, route: Route, url: str, headers: Mapping[str, str]
    ) -> AsyncIterator[tuple[aiohttp.ClientResponse, Route]]:
        """Follow the redirects of `url` from `route` on. aiohttp would change their escapes, and forget them."""
        for _ in range(_MOST_REDIRECTS):
            async with await self._send(route.address, url, headers) as response:
                if response.status not in _REDIRECTS or "Location" not in response.headers:
                    yield response, route
                    return
                await response.read()  # The connection can then be used again.
                address = urljoin(str(response.url), response.headers["Location"])
                route = Route(address, route.version or response.headers.get("X-Linked-Etag", ""))
        raise ValueError(f"it is redirected more than {_MOST_REDIRECTS} times")

    async def _send(self, address: str, url: str, headers: Mapping[str, str]) -> aiohttp.ClientResponse:
        """Ask `address` for `url`. Credentials go only to the server of `url`, which they were given for."""
        target, home = _as_typed(address), _as_typed(url).origin()
        session = await self._system.set_session()
        options = self._proxy_for(target) | self._system.kwargs | {"allow_redirects": False, "auto_decompress": False}
        options["headers"] = sent = CIMultiDict(session.headers)
        sent.update(self._system.kwargs.get("headers") or {})
        sent.update(headers)
        if address != url:
            options.pop("params", None)
        if target.origin() not in (home, home.with_scheme("https")):
            session = self._without_credentials(session)
            for name in _CREDENTIALS:
                sent.popall(name, None)
            options |= {"auth": None, "cookies": None}
        return await session.get(target, **options)

    def _without_credentials(self, session: aiohttp.ClientSession) -> aiohttp.ClientSession:
        """Return a session that has the connections of `session`, but none of its default headers."""
        self._anonymous_session = self._anonymous_session or aiohttp.ClientSession(
            connector=session.connector,
            connector_owner=False,
            cookie_jar=session.cookie_jar,
            timeout=session.timeout,
            trust_env=session.trust_env,
        )
        return self._anonymous_session

    def _proxy_for(self, address: URL) -> dict[str, str]:
        """aiohttp's `trust_env` would also send the passwords in `~/.netrc`, and fail where a header has others."""
        settings = self._options["client_kwargs"]
        if "proxy" in settings or "trust_env" in settings:
            return {"proxy": settings["proxy"]} if "proxy" in settings else {}
        proxy = urllib.request.getproxies_environment().get(address.scheme)
        if not proxy or urllib.request.proxy_bypass(f"{address.host}:{address.port}"):
            return {}
        return {"proxy": proxy if "://" in proxy else f"http://{proxy}"}

    @staticmethod
    def _new_system(options: Mapping[str, Any]) -> Any:
        return fsspec.filesystem("https", loop=network.event_loop(), skip_instance_cache=True, **options)


async def _reply_of(response: aiohttp.ClientResponse, request: Request, linked_version: str) -> Reply:
    sent = linked_version or response.headers.get("ETag") or response.headers.get("Last-Modified", "")
    if response.status == 416:  # It is empty, or shorter than it was.
        return Reply(b"", *parse_content_range(response.headers.get("Content-Range", "bytes */0")), sent)
    response.raise_for_status()
    if response.status == 206:
        start, size = parse_content_range(response.headers.get("Content-Range", ""))
        return Reply(await response.read(), start, size, version_of_range(sent, request.version))
    if response.status not in (200, 203):
        raise ConnectionError(f"the server says {response.status} {response.reason}, and does not send the file")
    if request.stop is None:
        raise NotImplementedError("the end of a file is not worth a second download")
    return await _downloads().fetch(request, sent, response.content.iter_any())


def _downloads() -> Downloads:
    return network.per_process("downloads", Downloads)


def _as_typed(url: str) -> URL:
    """Escapes stay as they are, or a signed URL would no longer match its signature."""
    return URL(quote(url.partition("#")[0], safe="%/:=&?~+!$,;'@()*[]", errors="surrogateescape"), encoded=True)
