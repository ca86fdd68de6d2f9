"""The `turnkeeper` command. Its modules import what is slow only once a command runs."""

import os
import pkgutil
from typing import Any

import click

from turnkeeper.errors import SetupError
from turnkeeper.logs import printable

# In the order that --help lists them.
COMMANDS = {
    "demo": "turnkeeper_cli.demo:demo",
    "init": "turnkeeper_cli.project_files:init",
    "serve": "turnkeeper_cli.serve:serve",
    "chat": "turnkeeper_cli.chat:chat",
    "ask": "turnkeeper_cli.ask:ask",
    "sessions": "turnkeeper_cli.session_commands:sessions",
    "log": "turnkeeper_cli.session_commands:log",
    "interrupt": "turnkeeper_cli.session_commands:interrupt",
    "stop": "turnkeeper_cli.session_commands:stop",
    "approve": "turnkeeper_cli.session_commands:approve",
    "deny": "turnkeeper_cli.session_commands:deny",
    "fork": "turnkeeper_cli.session_commands:fork",
    "delete": "turnkeeper_cli.session_commands:delete",
    "session-service": "turnkeeper_cli.services:session_service",
    "agent-service": "turnkeeper_cli.services:agent_service",
    "copy-store": "turnkeeper_cli.copy_store:copy_store",
    "protos": "turnkeeper_cli.project_files:protos",
    "health": "turnkeeper_cli.health:health",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return pkgutil.resolve_name(COMMANDS[cmd_name]) if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        # gRPC reads these once, on import. Its fork handlers can hang a subprocess's start, and
        # its core would write lines of its own form to standard error.
        os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        try:
            return super().invoke(ctx)
        except* SetupError as group:
            error: BaseException = group
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
        raise click.ClickException(printable(str(error)))


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="turnkeeper")
def main() -> None:
    """Send, queue, steer, interrupt and stop while an LLM agent works.

    Start with `turnkeeper demo`, which needs no key.
    """
