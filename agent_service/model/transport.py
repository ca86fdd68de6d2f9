"""The SDK's HTTP back end: aiohttp, with the body's reader left in reach.

The SDK's own aiohttp back end hands a body over in 16 KiB pieces through four generators,
and cannot say what has arrived without waiting for more.
"""

import functools
import urllib.request
from collections.abc import AsyncIterator

import aiohttp
import httpx2

# The key of the aiohttp response in the extensions of an httpx2 response.
SOURCE = "aiohttp_response"

_CONNECT_SECONDS = 10


class Transport(httpx2.AsyncBaseTransport):
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            # limits.concurrent_turns already bounds the connections.
            connector=aiohttp.TCPConnector(limit=0, ssl=httpx2.create_ssl_context()),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        source = await self._session.request(
            request.method,
            str(request.url),
            headers=request.headers.multi_items(),
            data=request.content,
            allow_redirects=False,
            proxy=_proxy_for(request.url.scheme, request.url.host),
        )
        # aiohttp has already undone any content-encoding.
        headers = [pair for pair in source.raw_headers if pair[0].lower() != b"content-encoding"]
        return httpx2.Response(
            source.status, headers=headers, stream=_Body(source), extensions={SOURCE: source}
        )

    async def aclose(self) -> None:
        await self._session.close()


class _Body(httpx2.AsyncByteStream):
    """Only the SDK reads through this, and only the body of an error."""

    def __init__(self, source: aiohttp.ClientResponse) -> None:
        self._source = source

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield await self._source.read()

    async def aclose(self) -> None:
        self._source.release()


@functools.cache
def _proxy_for(scheme: str, host: str) -> str | None:
    """aiohttp's trust_env would look this up in a thread for every request."""
    proxies = {} if urllib.request.proxy_bypass(host) else urllib.request.getproxies()
    return proxies.get(scheme) or proxies.get("all")
