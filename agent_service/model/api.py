"""Makes one streaming request through the anthropic SDK, under two clocks."""

import asyncio
import contextlib
from typing import Self

import aiohttp
import anthropic
import httpx2

from agent_service.model.faults import Cause, Fault, api_fault
from agent_service.model.relay import Relay
from agent_service.model.stream_parser import Completion, StreamParser
from agent_service.model.transport import SOURCE, Transport
from turnkeeper.errors import SetupError
from turnkeeper.limits import Limits

# How long the end of a body may trail its last event before the connection is given up.
_TRAILER_SECONDS = 1


class ModelApi:
    def __init__(self, client: anthropic.AsyncAnthropic, limits: Limits) -> None:
        self._client = client
        self._limits = limits
        # Given whole, it is not joined and parsed again for each request.
        self._url = str(client.base_url.join("v1/messages"))

    @classmethod
    async def from_environment(cls, limits: Limits) -> Self:
        """Credentials and base URL are found as the SDK defines."""
        http = httpx2.AsyncClient(transport=Transport(), follow_redirects=True)
        try:
            client = anthropic.AsyncAnthropic(http_client=http, max_retries=0, open_telemetry=False)
            _check(client)
        except (anthropic.AnthropicError, httpx2.InvalidURL, SetupError) as error:
            await http.aclose()
            raise SetupError(f"cannot use the model's API: {error}") from None
        return cls(client, limits)

    async def aclose(self) -> None:
        await self._client.close()

    async def request(self, body: bytes, parser: StreamParser, relay: Relay) -> Completion | Fault:
        clock = asyncio.timeout(self._limits.model_silence_seconds)
        try:
            async with clock:
                response = await self._client.post(
                    self._url, cast_to=httpx2.Response, content=body, stream=True
                )
                return await self._read(response.extensions[SOURCE], parser, relay, clock)
        except anthropic.APIStatusError as error:
            return api_fault(error.status_code, error.body, _retry_after(error.response.headers))
        except (anthropic.APIConnectionError, aiohttp.ClientError) as error:
            return Fault(Cause.CONNECTION, _describe(error.__cause__ or error))
        except anthropic.AnthropicError as error:
            return Fault(Cause.CREDENTIALS, _describe(error))
        except TimeoutError:
            seconds = self._limits.model_silence_seconds
            return Fault(Cause.STALL, f"no bytes for {seconds:g} s (limits.model_silence_seconds)")

    async def _read(
        self,
        source: aiohttp.ClientResponse,
        parser: StreamParser,
        relay: Relay,
        clock: asyncio.Timeout,
    ) -> Completion | Fault:
        loop, content = asyncio.get_running_loop(), source.content
        silence, stall = self._limits.model_silence_seconds, self._limits.model_stall_seconds
        progress, progress_time, clock_time = 0, loop.time(), 0.0
        try:
            while True:
                chunk = content.read_nowait() if await relay.doze() else await content.readany()
                parser.feed(chunk)
                if parser.outcome is not None or content.at_eof():
                    return parser.finish()
                now = loop.time()
                if progressed := parser.progress != progress:
                    progress, progress_time = parser.progress, now
                elif now - progress_time > stall:
                    words = f"only pings for {stall:g} s (limits.model_stall_seconds)"
                    return Fault(Cause.STALL, words)
                # Moving a timer for each chunk would cost more than parsing it.
                if chunk and now > clock_time:
                    clock_time = now + silence / 20
                    clock.reschedule(clock_time + silence)
                await relay.pass_on(now, len(chunk), progressed)
        finally:
            # aiohttp takes the connection back by itself when the body ends.
            if not content.is_eof():
                finished = isinstance(parser.outcome, Completion)
                loop.call_later(_TRAILER_SECONDS if finished else 0, source.close)


def _check(client: anthropic.AsyncAnthropic) -> None:
    if not (client.api_key or client.auth_token or client.credentials):
        raise SetupError(
            "no credentials: set ANTHROPIC_API_KEY, or run `turnkeeper demo`, which needs no key"
        )
    if client.base_url.scheme not in ("http", "https") or not client.base_url.host:
        raise SetupError("ANTHROPIC_BASE_URL must be an http:// or https:// address")


def _describe(error: BaseException) -> str:
    """aiohttp's response errors print the request's URL, which may hold a password."""
    words = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
    return words.encode(errors="replace").decode()[:300] or type(error).__name__


def _retry_after(headers: httpx2.Headers) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with contextlib.suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) * unit)
    return 0.0
