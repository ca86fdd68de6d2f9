"""Who may call: clients' tokens, the services' secret, and the files for TLS."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import grpc

from turnkeeper.errors import SetupError

DEFAULT_NAMESPACE = "default"
NAMESPACE_HEADER = "turnkeeper-namespace"

_NAMESPACE = re.compile(r"[A-Za-z0-9._-]{1,64}")
_TOKEN = re.compile(r"[A-Za-z0-9._~+/-]+=*")  # b64token of RFC 6750
_TOKEN_RULE = "may hold only letters, digits and . _ ~ + / - (and = at the end)"

Context = grpc.aio.ServicerContext[Any, Any]


@dataclass(frozen=True)
class Tls:
    cert: Path | None = None
    key: Path | None = None
    # Trusted for the servers that we call. Without it, gRPC's public roots are.
    ca: Path | None = None
    # Callers must show a certificate signed by this one.
    client_ca: Path | None = None
    # Expected in a server's certificate, in place of the host that was dialled.
    server_name: str | None = None


@dataclass(frozen=True)
class Security:
    tokens: dict[str, str] = field(default_factory=dict, repr=False)
    secret: str = field(default="", repr=False)
    tls: Tls | None = None
    # Accepted like the secret but never sent, so that it can be replaced one process at a time.
    other_secrets: tuple[str, ...] = field(default=(), repr=False)

    async def namespace_of(self, context: Context) -> str:
        """The caller's namespace. Ends the call as UNAUTHENTICATED if it has none."""
        if not self.tokens and not self.secret:
            return DEFAULT_NAMESPACE
        bearer, named = _credentials(context)
        if bearer in self._secret_digests:
            return named or DEFAULT_NAMESPACE
        if not self.tokens:
            return DEFAULT_NAMESPACE
        if bearer not in self._namespace_by_digest:
            await context.abort(
                grpc.StatusCode.UNAUTHENTICATED,
                "missing or unknown token: send the header 'authorization: Bearer TOKEN'",
            )
        return self._namespace_by_digest[bearer]

    def admits_service(self, context: Context) -> bool:
        """Whether the caller is another service. With tokens but no secret, nobody is."""
        return not (self.tokens or self.secret) or _credentials(context)[0] in self._secret_digests

    async def require_secret(self, context: Context) -> None:
        if not self.admits_service(context):
            await context.abort(
                grpc.StatusCode.UNAUTHENTICATED,
                "missing or wrong secret: give every service the same TURNKEEPER_SECRET",
            )

    def peer_metadata(self, namespace: str = "") -> tuple[tuple[str, str], ...]:
        """Headers for a call to another service, on behalf of a namespace if one is named."""
        if not self.secret:
            return ()
        bearer = ("authorization", f"Bearer {self.secret}")
        return (bearer, (NAMESPACE_HEADER, namespace)) if namespace else (bearer,)

    @cached_property
    def _secret_digests(self) -> frozenset[bytes]:
        return frozenset(_digest(each) for each in (self.secret, *self.other_secrets) if each)

    @cached_property
    def _namespace_by_digest(self) -> dict[bytes, str]:
        return {_digest(token): namespace for token, namespace in self.tokens.items() if token}


def parse_tokens(text: str) -> dict[str, str]:
    """Read `NAMESPACE:TOKEN` entries. Errors count entries, so as not to show a token."""
    tokens: dict[str, str] = {}
    for number, entry in enumerate(_entries(text), 1):
        namespace, colon, token = entry.partition(":")
        if not colon or not _NAMESPACE.fullmatch(namespace):
            raise SetupError(
                f"token entry {number} is not NAMESPACE:TOKEN, "
                "with a namespace of up to 64 letters, digits and . _ -"
            )
        if not _TOKEN.fullmatch(token):
            raise SetupError(f"the token in entry {number} must not be empty, and {_TOKEN_RULE}")
        if tokens.setdefault(token, namespace) != namespace:
            raise SetupError(f"the token in entry {number} already names another namespace")
    return tokens


def parse_secrets(text: str) -> list[str]:
    """Read the secret to send, followed by any others to accept."""
    secrets = list(_entries(text))
    if not all(map(_TOKEN.fullmatch, secrets)):
        raise SetupError(f"a secret {_TOKEN_RULE}")
    return secrets


def _entries(text: str) -> Iterator[str]:
    for line in text.splitlines():
        yield from line.partition("#")[0].replace(",", " ").split()


def _credentials(context: Context) -> tuple[bytes, str]:
    """The digest of the call's bearer token, and the namespace that its header names."""
    headers = dict(context.invocation_metadata() or ())
    scheme, _, token = str(headers.get("authorization", "")).partition(" ")
    bearer = token.strip() if scheme.lower() == "bearer" else ""
    return _digest(bearer), str(headers.get(NAMESPACE_HEADER, ""))


def _digest(token: str) -> bytes:
    # Only digests are compared, so the time taken says nothing of how near a guess was.
    return hashlib.sha256(token.encode(errors="replace")).digest()
