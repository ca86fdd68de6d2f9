"""Posting outcomes to reply routes, signed as Standard Webhooks lays down."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

import aiohttp
import standardwebhooks
import tenacity
from google.protobuf.json_format import MessageToJson
from yarl import URL

from session_service import metrics, tracing
from session_service.core.effects import Webhook
from turnkeeper.errors import SetupError
from turnkeeper.settings import Route
from turnkeeper.telemetry import spans
from turnkeeper.v1.event_pb2 import Outcome

log = logging.getLogger(__name__)

POSTS_PER_ROUTE = 100
POST_SECONDS = 15
LONGEST_PAUSE_SECONDS = 600


class Receiver:
    """One route. It has connections of its own, so a dead receiver holds up no other."""

    def __init__(self, name: str, route: Route) -> None:
        self._name = name
        try:
            self._url = URL(route.url)
        except ValueError:
            self._url = URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise SetupError(f"routes.{name}.url is not an http or https URL")
        secret = os.environ.get(route.secret_env, "").strip()
        if not secret:
            raise SetupError(f"routes.{name} needs its signing secret: set {route.secret_env}")
        try:
            self._signer = standardwebhooks.Webhook(secret)
        except (ValueError, standardwebhooks.webhooks.EmptyWebhookSecretError):
            raise SetupError(
                f"{route.secret_env} is not a Standard Webhooks secret: write whsec_ and base64"
            ) from None
        self._slots = asyncio.Semaphore(POSTS_PER_ROUTE)
        self._http: aiohttp.ClientSession | None = None

    async def post(self, webhook: Webhook, outcome: Callable[[], Awaitable[Outcome]]) -> bool:
        if self._http is None:
            self._http = aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(POST_SECONDS), cookie_jar=aiohttp.DummyCookieJar()
            )
        async with self._slots:
            body = MessageToJson(await outcome(), indent=None, ensure_ascii=False)
            now = datetime.now(UTC)
            headers = {
                "content-type": "application/json",
                "webhook-id": webhook.id,
                "webhook-timestamp": str(int(now.timestamp())),
                "webhook-signature": self._signer.sign(webhook.id, now, body),
            }
            if traceparent := spans.child(webhook.trace):
                headers["traceparent"] = traceparent
            try:
                async with self._http.post(
                    self._url, data=body.encode(), headers=headers, allow_redirects=False
                ) as response:
                    fault = "" if 200 <= response.status < 300 else f"HTTP {response.status}"
            except (aiohttp.ClientError, TimeoutError) as error:
                fault = type(error).__name__
        spans.write(tracing.webhook_span(webhook, traceparent, now.timestamp(), fault))
        metrics.count_post(self._name, taken=not fault)
        if fault:
            ids = {"trace": spans.trace_id_of(traceparent)}
            log.warning("route %s did not take %s: %s", self._name, webhook.id, fault, extra=ids)
        return not fault

    async def close(self) -> None:
        if self._http is not None:
            await self._http.close()


class Webhooks:
    def __init__(self, routes: dict[str, Route]) -> None:
        self._receivers = {name: Receiver(name, route) for name, route in routes.items()}

    async def deliver(self, webhook: Webhook, outcome: Callable[[], Awaitable[Outcome]]) -> None:
        """Return once the receiver has taken it, or its time is up."""
        receiver = self._receivers.get(webhook.route)
        if receiver is None:
            # A later start may have the route again.
            log.warning("route %s is not configured, so %s waits", webhook.route, webhook.id)
            await asyncio.sleep(webhook.expire_time - time.time())
            return
        tries = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_result(lambda taken: not taken),
            wait=tenacity.wait_exponential_jitter(0.5, LONGEST_PAUSE_SECONDS, jitter=0.25),
            stop=tenacity.stop_before_delay(webhook.expire_time - time.time()),
        )
        try:
            await tries(receiver.post, webhook, outcome)
        except tenacity.RetryError:
            log.error("gave up posting %s to route %s", webhook.id, webhook.route)

    async def close(self) -> None:
        for receiver in self._receivers.values():
            await receiver.close()
