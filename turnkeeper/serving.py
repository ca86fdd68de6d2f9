"""What every service does: bind, answer health and reflection, and stop on a signal."""

import asyncio
import errno
import gc
import logging
import signal
import socket
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from typing import Any

import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from turnkeeper import telemetry, transport
from turnkeeper.errors import SetupError
from turnkeeper.limits import Limits
from turnkeeper.security import Security
from turnkeeper.tuning import calm_other_threads

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def run_service(name: str, main: Coroutine[Any, Any, None]) -> None:
    try:
        with telemetry.exporting(name), suppress(asyncio.CancelledError):
            uvloop.run(main)
    finally:
        main.close()


class Listener:
    """A bound gRPC server. `guarded` says that every call to it must bear a token."""

    def __init__(self, listen: str, security: Security, limits: Limits, *, guarded: bool) -> None:
        self.server = transport.new_server(limits.message_bytes, limits.dead_peer_seconds)
        self._tls = security.tls
        self._health = health.aio.HealthServicer()
        self._names = [""]
        self._signalled = asyncio.Event()
        self._draining: asyncio.Task[Any] | None = None
        if listen.startswith("unix:"):
            self.address = self._bind_socket_file(listen)
        else:
            self.address = self._bind_port(listen, guarded)

    async def start(self, service_names: Iterable[str]) -> None:
        names = list(service_names)
        self._names += names
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.server)
        reflection.enable_server_reflection(
            [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], self.server
        )
        await self.set_serving(True)
        await self.server.start()
        for number in _STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal)
        # What exists by now lives as long as the process, so collections need not visit it.
        gc.freeze()
        calm_other_threads()
        log.info("listening on %s", self.address, extra={"always": True})

    async def set_serving(self, serving: bool) -> None:
        answer = health_pb2.HealthCheckResponse
        for name in self._names:
            await self._health.set(name, answer.SERVING if serving else answer.NOT_SERVING)

    async def until_signal(self) -> None:
        """Wait for SIGTERM or SIGINT. From then on, health checks answer NOT_SERVING.

        A second signal cancels the calling task, and so cuts its drain short.
        """
        await self._signalled.wait()
        self._draining = asyncio.current_task()
        log.info("stopping")
        await self._health.enter_graceful_shutdown()

    async def stop(self, grace: float | None) -> None:
        await self._health.enter_graceful_shutdown()
        await self.server.stop(grace)

    def _on_signal(self) -> None:
        self._signalled.set()
        if self._draining:
            self._draining.cancel()

    def _bind_port(self, listen: str, guarded: bool) -> str:
        host, _, digits = listen.rpartition(":")
        if not host or not digits.isdecimal() or int(digits) > 65535:
            raise SetupError(f"cannot listen on {listen!r}: write HOST:PORT or unix:PATH")
        port = int(digits)
        ips = _resolve(host)
        if not guarded and not all(map(transport.is_loopback, ips)):
            raise SetupError(
                f"refusing to listen on {listen}, beyond loopback, without a token: set "
                "TURNKEEPER_TOKENS for a session service, TURNKEEPER_SECRET for an agent service"
            )
        # Given a name, gRPC is content with any one of its addresses, so each is bound apart.
        for ip in _bindable(listen, ips, port):
            port = self._add_port(f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}")
        return f"{host}:{port}"

    def _bind_socket_file(self, listen: str) -> str:
        # gRPC would unlink a live server's socket and take its place.
        with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
            probe.connect(listen.removeprefix("unix:").removeprefix("//"))
            raise SetupError(f"cannot listen on {listen}: it is already in use")
        self._add_port(listen)
        return listen

    def _add_port(self, address: str) -> int:
        try:
            if self._tls is None:
                return self.server.add_insecure_port(address)
            return self.server.add_secure_port(address, transport.server_credentials(self._tls))
        except RuntimeError:
            hint = "--tls-key is the unencrypted key of --tls-cert" if self._tls else "it is usable"
            raise SetupError(f"cannot listen on {address}: check that {hint}") from None


def _resolve(host: str) -> list[str]:
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise SetupError(f"cannot listen on {host!r}: no such host") from None
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


def _bindable(listen: str, ips: list[str], port: int) -> list[str]:
    """Those of the addresses that this machine has. gRPC would not say why a bind fails."""
    usable = []
    for ip in ips:
        try:
            with socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind((ip, port))
            usable.append(ip)
        except OSError as error:
            if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                raise SetupError(
                    f"cannot listen on {listen}: {error.strerror}; choose another with --listen"
                ) from None
    if not usable:
        raise SetupError(f"cannot listen on {listen}: it is not an address of this machine")
    return usable
