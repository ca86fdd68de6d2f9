"""`chat`: full screen in a terminal, and line by line in a pipe."""

import math
import os
import shlex
import sys
from typing import TYPE_CHECKING, Any

import click

from turnkeeper.errors import SetupError
from turnkeeper_cli.client_flags import (
    agent_flag,
    client_flags,
    run,
    sender_flag,
    session_flag,
    tls_of,
)
from turnkeeper_cli.service_flags import flag

if TYPE_CHECKING:
    from turnkeeper.client import Tls


@click.command()
@session_flag
@flag("--plain", "Read and print plain lines, as in a pipe.", is_flag=True)
@agent_flag
@sender_flag
@client_flags
def chat(session: str | None, plain: bool, agent: str | None, sender: str, **flags: Any) -> None:
    """Talk to an agent, also while it works.

    With --session it resumes that session, or begins it. Type /help for keys and commands.
    """
    code = run_chat(
        flags["server"],
        session,
        token=flags["token"],
        tls=tls_of(flags),
        plain=plain,
        agent=agent,
        sender=sender,
        lasting=True,
    )
    sys.exit(code)


def run_chat(
    server: str,
    session_id: str | None = None,
    *,
    token: str | None = None,
    tls: "Tls | None" = None,
    plain: bool = False,
    greeting: str = "",
    agent: str | None = None,
    sender: str = "",
    lasting: bool = False,
) -> int:
    """Chat until the user leaves. `lasting` says that the session can be resumed afterwards."""
    from turnkeeper.client import Client
    from turnkeeper.client.messages import new_id
    from turnkeeper_cli.chat.conversation import Conversation
    from turnkeeper_cli.terminal import is_interactive, safe

    if sys.stdin is None:
        raise SetupError("standard input is closed, so there is nothing to chat with")
    name = session_id or f"chat-{new_id()[:8]}"
    full_screen = is_interactive() and not plain and os.environ.get("TERM") != "dumb"

    async def talk() -> int:
        # A person can see that the server is away, and leave. A script cannot.
        patience = math.inf if is_interactive() else 60
        async with Client(server, token=token, tls=tls, patience=patience) as client:
            conversation = Conversation(client, name, agent, sender)
            if full_screen:
                from turnkeeper_cli.chat.app import run_app

                code = await run_app(conversation, greeting)
            else:
                from turnkeeper_cli.chat.lines import LineChat

                code = await LineChat(conversation).run(greeting)
        if lasting and conversation.turn and is_interactive():
            goes_on = "The turn goes on. " * conversation.running
            print(safe(f"{goes_on}To resume: turnkeeper chat --session {shlex.quote(name)}"))
        return code

    return run(talk())
