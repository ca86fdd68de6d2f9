"""The flags of every command that talks to a server, and the client that is made of them."""

import io
import sys
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

import click

from turnkeeper.errors import SetupError
from turnkeeper_cli.service_flags import FILE, Function, flag
from turnkeeper_cli.services import SESSION_ADDRESS

if TYPE_CHECKING:
    from turnkeeper.client import Client, Tls

T = TypeVar("T")

INTERRUPTED_BY_USER = 130


class Text(click.ParamType[str]):
    """An argument that protobuf can carry: bytes that are not UTF-8 become U+FFFD."""

    name = "text"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return str(value).encode(errors="surrogateescape").decode(errors="replace")


TEXT = Text()

session_flag = flag("--session", "The session's id; a new one by default.", type=TEXT, metavar="ID")
sender_flag = flag(
    "--sender", "Your name, where several share a session.", type=TEXT, default="", metavar="NAME"
)
# TURNKEEPER_AGENT is taken: it is where a session service finds the agent service.
agent_flag = click.option(
    "--agent",
    envvar="TURNKEEPER_AGENT_NAME",
    show_envvar=True,
    help="An agent in the server's configuration.",
    type=TEXT,
    metavar="NAME",
)


def client_flags(command: Function) -> Function:
    options: list[Callable[[Function], Function]] = [
        flag(
            "--server",
            "The session service.",
            type=TEXT,
            default=SESSION_ADDRESS,
            metavar="HOST:PORT",
        ),
        flag("--token", "Your token. Prefer the variable: `ps` shows flags.", metavar="TOKEN"),
        flag("--tls", "Use TLS. Each of the next four implies it.", is_flag=True),
        flag("--tls-ca", "The authority that signed the server's certificate.", type=FILE),
        flag("--tls-cert", "Your certificate, for mutual TLS.", type=FILE),
        flag("--tls-key", "The certificate's private key.", type=FILE),
        flag("--tls-server-name", "The name in the server's certificate.", metavar="NAME"),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def tls_of(flags: dict[str, Any]) -> "Tls | None":
    from turnkeeper.client import Tls

    tls = Tls(**{name: flags[f"tls_{name}"] for name in ("ca", "cert", "key", "server_name")})
    if bool(tls.cert) != bool(tls.key):
        raise SetupError("for mutual TLS, give both --tls-cert and --tls-key")
    return tls if flags["tls"] or tls != Tls() else None


def with_client(flags: dict[str, Any], work: Callable[["Client"], Awaitable[T]]) -> T:
    from turnkeeper.client import Client

    async def connected() -> T:
        async with Client(flags["server"], token=flags["token"], tls=tls_of(flags)) as client:
            return await work(client)

    return run(connected())


def run(work: Coroutine[Any, Any, T]) -> T:
    """Run a command's work. Ctrl-C cancels it, and a client's error becomes one line."""
    import asyncio

    from turnkeeper.client import ClientError, Unauthenticated

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        return asyncio.run(work)
    except Unauthenticated as error:
        raise SetupError(f"{error} (set TURNKEEPER_TOKEN or --token)") from None
    except ClientError as error:
        raise SetupError(str(error)) from None
    except BrokenPipeError:
        raise  # The reader has had enough, as `head` does, and click ends quietly.
    except OSError as error:
        raise SetupError(f"cannot write the output: {error.strerror}") from None
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_BY_USER)
