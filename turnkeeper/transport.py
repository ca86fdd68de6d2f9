"""The gRPC settings of both ends of every connection."""

import ipaddress
from collections.abc import Iterable
from pathlib import Path

import grpc

from turnkeeper.errors import SetupError
from turnkeeper.security import Tls

Options = dict[str, int | str]

# What a caller can send on a call before the server asks for its next message.
UNREAD_BYTES = 64 * 1024

_INT32_MAX = 2**31 - 1


def open_channel(
    target: str,
    tls: Tls | None = None,
    dead_peer_seconds: float = 10,
    extra_options: Iterable[tuple[str, int | str]] = (),
) -> grpc.aio.Channel:
    options = _keepalive(dead_peer_seconds) | {
        # Despite its name, this is how long one attempt to connect may take.
        "grpc.min_reconnect_backoff_ms": _milliseconds(max(1, 0.3 * dead_peer_seconds)),
        "grpc.initial_reconnect_backoff_ms": 100,
        "grpc.max_reconnect_backoff_ms": 800,
        "grpc.dns_min_time_between_resolutions_ms": 1000,
        # Otherwise a new channel inherits the backoff of any other to the same address.
        "grpc.use_local_subchannel_pool": 1,
        # The servers that we call cap what they send.
        "grpc.max_receive_message_length": -1,
    }
    if _is_local(target):
        options["grpc.enable_http_proxy"] = 0
    if tls and tls.server_name:
        options["grpc.ssl_target_name_override"] = tls.server_name
    options.update(extra_options)
    if tls is None:
        return grpc.aio.insecure_channel(target, list(options.items()))
    credentials = grpc.ssl_channel_credentials(_pem(tls.ca), _pem(tls.key), _pem(tls.cert))
    return grpc.aio.secure_channel(target, credentials, list(options.items()))


def new_server(message_bytes: int, dead_peer_seconds: float) -> grpc.aio.Server:
    options = _keepalive(dead_peer_seconds) | {
        # Otherwise two servers share a port in silence.
        "grpc.so_reuseport": 0,
        # Nothing serves these statistics, which cost memory for each connection.
        "grpc.enable_channelz": 0,
        # Room to read an oversize message, so that its refusal can name the limit.
        "grpc.max_receive_message_length": min(max(4 * message_bytes, 64 << 20), _INT32_MAX),
        # gRPC cancels new calls at random once 1,000 wait for Python to pick them up.
        "grpc.server.max_pending_requests": 1_000_000,
        "grpc.server.max_pending_requests_hard_limit": 1_000_000,
        # And after 30 s of that wait, which would look like a server that has failed.
        "grpc.server_max_unrequested_time_in_server": 3600,
        # Otherwise the window grows to megabytes, for each call that waits.
        "grpc.http2.bdp_probe": 0,
        "grpc.http2.lookahead_bytes": UNREAD_BYTES,
    }
    return grpc.aio.server(options=list(options.items()))


def server_credentials(tls: Tls) -> grpc.ServerCredentials:
    key, cert = _pem(tls.key), _pem(tls.cert)
    if not key or not cert:
        raise SetupError("to serve TLS, give both --tls-cert and --tls-key")
    client_ca = _pem(tls.client_ca)
    return grpc.ssl_server_credentials([(key, cert)], client_ca, client_ca is not None)


def is_loopback(ip: str) -> bool:
    address = ipaddress.ip_address(ip)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _keepalive(dead_peer_seconds: float) -> Options:
    interval = _milliseconds(0.4 * dead_peer_seconds)
    return {
        "grpc.keepalive_time_ms": interval,
        # With keepalive_timeout_ms in its place, a frozen peer goes unnoticed for a minute.
        "grpc.http2.ping_timeout_ms": interval,
        "grpc.http2.max_pings_without_data": 0,
        # Never above the default's, at which clients ping whatever the server has been given.
        "grpc.http2.min_ping_interval_without_data_ms": min(interval // 2, 2000),
    }


def _milliseconds(seconds: float) -> int:
    return int(min(seconds * 1000, _INT32_MAX))


def _is_local(target: str) -> bool:
    first = target.split(",")[0].removeprefix("dns:").removeprefix("ipv4:").removeprefix("ipv6:")
    host = first.lstrip("/").rpartition(":")[0].strip("[]")
    try:
        return host == "localhost" or is_loopback(host)
    except ValueError:
        return False


def _pem(path: Path | None) -> bytes | None:
    if path is None:
        return None
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    if b"-----BEGIN " not in data:
        raise SetupError(f"{path} holds no certificate or key in PEM form")
    return data
