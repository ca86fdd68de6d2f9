"""`ask`: its arguments, and the message that is made of them and of standard input."""

import select
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from turnkeeper.errors import ContentError, SetupError
from turnkeeper_cli.client_flags import (
    TEXT,
    agent_flag,
    client_flags,
    sender_flag,
    session_flag,
    with_client,
)
from turnkeeper_cli.service_flags import FILE, flag

if TYPE_CHECKING:
    from turnkeeper.client.messages import SendFields
    from turnkeeper.v1.message_pb2 import Attachment

PATIENT_SECONDS = 2


@click.command()
@click.argument("words", nargs=-1, type=TEXT, metavar="[TEXT]...")
@session_flag
@flag("--attach", "An image, PDF or text file. Repeat it for more.", type=FILE, multiple=True)
@flag("--json", "Print only the outcome, as one line of JSON.", is_flag=True)
@flag("--final", "Print only the last reply, once the turn has ended.", is_flag=True)
@flag(
    "--on-approval",
    "What to do when a tool needs approval. Without a terminal, ask means deny.",
    type=click.Choice(["ask", "approve", "deny", "wait"]),
    default="ask",
)
@flag(
    "--when-busy",
    "What to do if a turn is under way; the agent's setting by default.",
    type=click.Choice(["queue", "steer", "reject"]),
)
@agent_flag
@flag("--model", "A model in place of the agent's own.", type=TEXT, metavar="NAME")
@flag("--instructions", "Added to the session's system prompt.", type=TEXT)
@flag("--tool-mode", "Which tools may run.", type=click.Choice(["confirm", "read_only", "auto"]))
@sender_flag
@flag("--request-id", "Makes the command safe to run again.", type=TEXT, metavar="ID")
@client_flags
def ask(words: tuple[str, ...], attach: tuple[Path, ...], **flags: Any) -> None:
    """Send one message and stream the reply.

    Piped input is added to the message. Notes on tools go to standard error.
    Ctrl-C withdraws the message or interrupts its turn.

    \b
    Exit codes: 0 completed, 1 error or refused, 2 bad usage, 3 turn failed,
    4 reached a limit, 5 the model refused, 6 interrupted, stopped or dropped.
    """
    from turnkeeper.client.messages import new_id
    from turnkeeper_cli.question import Question

    text = " ".join(word for word in words if word != "-")
    attachments: list[Path | Attachment] = list(attach)
    if piped := _piped_input(wanted="-" in words):
        if piped.media_type.startswith("text/"):
            text = "\n\n".join(filter(None, [text, piped.data.decode()]))
        else:
            attachments.append(piped)
    if not text.strip() and not attachments:
        raise click.UsageError("give a message, as arguments or on standard input")
    if flags["request_id"] and not flags["session"]:
        raise click.UsageError("--request-id needs --session, as it is unique only within one")

    fields: SendFields = {
        "attachments": attachments,
        "request_id": flags["request_id"] or new_id(),
        "when_busy": flags["when_busy"],
        "agent": flags["agent"],
        "model": flags["model"],
        "instructions": flags["instructions"],
        "tool_mode": flags["tool_mode"],
        "sender": flags["sender"],
    }
    session_id = flags["session"] or f"ask-{new_id()[:12]}"
    output = "json" if flags["json"] else "final" if flags["final"] else "stream"
    sys.exit(
        with_client(
            flags,
            lambda client: Question(client, session_id, output, flags["on_approval"]).ask(
                text, fields
            ),
        )
    )


def _piped_input(wanted: bool) -> "Attachment | None":
    from turnkeeper.client.messages import MAX_FILE_BYTES
    from turnkeeper.v1.message_pb2 import Attachment

    if sys.stdin is None or (sys.stdin.isatty() and not wanted):
        return None
    if not wanted and not select.select([sys.stdin], [], [], PATIENT_SECONDS)[0]:
        click.echo("[waiting for standard input; if there is none, add </dev/null]", err=True)
    data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise SetupError("standard input is too large for a message")
    if not data.strip():
        return None

    from turnkeeper.content import clean_attachment

    try:
        return clean_attachment(Attachment(name="standard input", data=data))
    except ContentError as error:
        raise SetupError(str(error)) from None
