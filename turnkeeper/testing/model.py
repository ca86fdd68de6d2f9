"""The simulated Messages API: a strict, scripted server on a thread of its own."""

import asyncio
import socket
import threading
import traceback
from collections import deque
from collections.abc import Awaitable, Callable
from copy import copy
from typing import Self

import msgspec
from aiohttp import web

from turnkeeper.testing import wire
from turnkeeper.testing.api.body import Json, text_of
from turnkeeper.testing.api.models import MAX_OUTPUT_TOKENS
from turnkeeper.testing.api.prompt import Prompt, PromptCache
from turnkeeper.testing.api.rejection import Rejection
from turnkeeper.testing.api.rules import MAX_REQUEST_BYTES, check_request, traits_of
from turnkeeper.testing.events import events_of, message_of
from turnkeeper.testing.replies import Answer, Drop, Gate, HttpError, Reply, Stall, Thinking
from turnkeeper.testing.request import API_KEY, Request
from turnkeeper.testing.scripts import Script, Step, choose
from turnkeeper.testing.signal import Signal

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class SimulatedModel:
    """Use it as a context manager, and give the SDK its `url` and `api_key`.

    `api_key` None takes any key. `thinks` opens every reply with a signed thinking block.
    `record` false keeps no requests, for a model that runs for long.
    """

    def __init__(
        self,
        *steps: Step,
        context_window: int | None = None,
        thinks: bool = False,
        api_key: str | None = API_KEY,
        listen: str = "127.0.0.1:0",
        record: bool = True,
    ) -> None:
        self.api_key = api_key
        self.url = ""
        self._listen = listen
        self._record = record
        self._initial = steps, context_window, thinks
        self._stopping: Signal[None] = Signal("the model to stop")
        self._thread: threading.Thread | None = None
        self.reset()

    def reset(self) -> None:
        """Go back to how the model was made: no added script, request, rejection or cache."""
        steps, self.context_window, self.thinks = self._initial
        self.rejections: list[Rejection] = []
        self._script_failures: list[str] = []
        self._unkeyed = Script(*steps)
        self._keyed: list[Script] = []
        self._cache = PromptCache()
        self._paused_texts: deque[str] = deque(maxlen=1000)
        self._accepted = 0

    def add(self, *steps: Step) -> None:
        """Script the answers to requests that no keyed script answers."""
        self._unkeyed.add(*steps)

    def on(self, key: str, *steps: Step) -> Script:
        """Script the answers to conversations that mention `key`."""
        script = Script(*steps, key=key)
        self._keyed = [*self._keyed, script]
        return script

    @property
    def requests(self) -> list[Request]:
        """Every request that passed the API's rules."""
        return self._unkeyed.requests

    def request(self, index: int) -> Signal[Request]:
        return self._unkeyed.request(index)

    def next_request(self) -> Signal[Request]:
        return self._unkeyed.next_request()

    def take_rejections(self) -> list[Rejection]:
        """The rejections so far, which then count as expected."""
        taken, self.rejections = self.rejections, []
        return taken

    def check(self) -> None:
        """Fail if a script raised, or a request was rejected and nobody took the rejection."""
        faults = [f"rejected with {r.status}: {r.message}" for r in self.take_rejections()]
        faults += self._script_failures
        self._script_failures = []
        if faults:
            raise AssertionError("\n".join(["The simulated model saw faults:", *faults[:10]]))

    def start(self) -> Self:
        host, _, port = self._listen.rpartition(":")
        family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
        listener = socket.create_server((host.strip("[]"), int(port)), family=family, backlog=2048)
        self._listen = f"{host}:{listener.getsockname()[1]}"
        self.url = f"http://{self._listen}"
        self._stopping = Signal("the model to stop")
        serving = self._serve(listener)
        self._thread = threading.Thread(target=asyncio.run, args=(serving,), daemon=True)
        self._thread.start()
        return self

    def stop(self) -> None:
        """Close the port and every stream. `start` opens the same port again."""
        self._stopping.set(None)
        if self._thread:
            self._thread.join()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def _serve(self, listener: socket.socket) -> None:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            return await self._guard(request, handler)

        app = web.Application(middlewares=[guard], client_max_size=MAX_REQUEST_BYTES)
        app.router.add_post("/v1/messages", self._messages)
        app.router.add_post("/v1/messages/count_tokens", self._count_tokens)
        app.router.add_get("/v1/models/{id}", self._describe_model)
        app.router.add_get("/", self._status)
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )
        await runner.setup()
        await web.SockSite(runner, listener, backlog=2048).start()
        await self._stopping.within(None)
        await runner.cleanup()

    async def _guard(self, http: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if http.path != "/":
                self._check_headers(http)
            return await handler(http)
        except Rejection as rejection:
            self.rejections.append(rejection.with_traceback(None))
            return wire.error_response(HttpError(rejection.status, rejection.message))
        except (wire.Dropped, ConnectionError):
            if http.transport:
                http.transport.close()
            raise asyncio.CancelledError from None

    def _check_headers(self, http: web.Request) -> None:
        bearer = http.headers.get("authorization", "").removeprefix("Bearer ")
        key = http.headers.get("x-api-key", bearer)
        if not key or self.api_key not in (None, key):
            raise Rejection("invalid API key", status=401)
        if "anthropic-version" not in http.headers:
            raise Rejection("anthropic-version: header is required")

    def _check_body(self, http: web.Request, body: Json) -> Prompt:
        betas = [beta.strip() for beta in http.headers.get("anthropic-beta", "").split(",")]
        try:
            return check_request(
                body,
                context_window=self.context_window,
                betas=betas,
                resumes_pause=self._resumes_pause(body),
            )
        except Rejection as rejection:
            rejection.body = body if self._record else None
            raise

    def _resumes_pause(self, body: Json) -> bool:
        try:
            last = text_of(body["messages"][-1]["content"])
        except (LookupError, TypeError):
            return False  # The rules will say what is malformed.
        return any(last.endswith(text) if text else not last for text in self._paused_texts)

    async def _messages(self, http: web.Request) -> web.StreamResponse:
        body = await _read_body(http)
        prompt = self._check_body(http, body)
        self._accepted += 1
        request = Request(body, http.headers)
        try:
            response = await self._send(http, body, prompt, self._answer(request))
        except (asyncio.CancelledError, ConnectionError):
            request.hung_up.set(None)
            raise
        request.answered.set(None)
        return response

    def _answer(self, request: Request) -> Reply | HttpError:
        try:
            answer: Answer = choose(request, self._keyed, self._unkeyed, record=self._record)
            reply = answer if isinstance(answer, Reply | HttpError) else Reply(answer)
        except Exception as error:
            self._script_failures.append(traceback.format_exc())
            return HttpError(400, f"The simulated model's script raised {error!r}")
        if self.thinks and isinstance(reply, Reply):
            reply = copy(reply)
            reply.parts = [Thinking("Simulated thinking."), *reply.parts]
        return reply

    async def _send(
        self, http: web.Request, body: Json, prompt: Prompt, answer: Reply | HttpError
    ) -> web.StreamResponse:
        if answer.before_headers:
            await wire.hold(answer.before_headers)
        if isinstance(answer, HttpError):
            return wire.error_response(answer)
        message = message_of(answer, body, self._cache.usage(body["model"], prompt))
        if answer.stop_reason == "pause_turn":
            self._paused_texts.append(text_of(message["content"]))
        events = events_of(answer, message)
        if body.get("stream"):
            return await wire.stream(http, events)
        for event in events:
            if not isinstance(event, dict):
                await wire.hold(event if isinstance(event, Gate | Stall) else Drop())
        return wire.json_response(message)

    async def _count_tokens(self, http: web.Request) -> web.Response:
        body = {"max_tokens": MAX_OUTPUT_TOKENS, **await _read_body(http)}
        prompt = check_request(body, context_window=MAX_REQUEST_BYTES)
        return wire.json_response({"input_tokens": prompt.tokens})

    async def _describe_model(self, http: web.Request) -> web.Response:
        name = http.match_info["id"]
        traits = traits_of(name)
        return wire.json_response(
            {
                "type": "model",
                "id": name,
                "display_name": f"{name} (simulated)",
                "created_at": "1970-01-01T00:00:00Z",
                "lifecycle": "active",
                "max_input_tokens": self.context_window or traits.context_window,
                "max_tokens": MAX_OUTPUT_TOKENS,
            }
        )

    async def _status(self, _: web.Request) -> web.Response:
        rejections = [rejection.message for rejection in self.rejections]
        status = {"simulated": True, "accepted": self._accepted, "rejections": rejections}
        return wire.json_response(status)


async def _read_body(http: web.Request) -> Json:
    try:
        return msgspec.json.decode(await http.read(), type=Json)
    except web.HTTPRequestEntityTooLarge:
        raise Rejection("Request exceeds the maximum size", status=413) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Rejection(f"The request body is not valid JSON: {error}") from None
