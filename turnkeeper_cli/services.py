"""`session-service` and `agent-service`: one service in this process."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from turnkeeper.errors import SetupError
from turnkeeper.logs import configure_logs
from turnkeeper.tuning import tune_process
from turnkeeper_cli.service_flags import FILE, Function, flag, read_security, shared_flags

if TYPE_CHECKING:
    from turnkeeper.security import Security

SESSION_ADDRESS = "127.0.0.1:7451"
AGENT_ADDRESS = "127.0.0.1:7452"


def session_flags(command: Function) -> Function:
    command = flag(
        "--tokens-file", "Clients' NAMESPACE:TOKEN lines, or set TURNKEEPER_TOKENS.", type=FILE
    )(command)
    command = flag("--advertise", "Where other replicas reach this one.", metavar="HOST:PORT")(
        command
    )
    command = flag(
        "--store",
        "An SQLite file or a postgresql:// URL.",
        default="turnkeeper.db",
        metavar="PATH_OR_URL",
    )(command)
    return flag("--listen", "Where clients connect.", default=SESSION_ADDRESS, metavar="HOST:PORT")(
        command
    )


@click.command()
@session_flags
@flag("--agent", "The agent service, as a gRPC target.", default=AGENT_ADDRESS, metavar="TARGET")
@shared_flags
def session_service(
    listen: str, agent: str, store: str, config: Path | None, advertise: str | None, **flags: Any
) -> None:
    """Run the service that keeps sessions and answers clients."""
    security = _prepare("session-service", flags)
    if security.tokens and not security.secret:
        raise SetupError(
            "tokens need a secret, or callers could bypass them by way of the agent service: "
            "give both services the same TURNKEEPER_SECRET"
        )
    from session_service.main import run

    run(listen, agent, store, config, advertise or "", security)


@click.command()
@flag("--listen", "Where session services connect.", default=AGENT_ADDRESS, metavar="HOST:PORT")
@shared_flags
def agent_service(listen: str, config: Path | None, **flags: Any) -> None:
    """Run the service that calls the model and the tools."""
    security = _prepare("agent-service", flags)
    from agent_service.main import run

    run(listen, config, security)


def _prepare(service: str, flags: dict[str, Any]) -> "Security":
    tune_process()
    configure_logs(service, flags["log_level"], flags["log_format"], flags["log_unredacted"])
    return read_security(flags)
