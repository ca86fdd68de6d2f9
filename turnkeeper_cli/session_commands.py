"""The commands that show or change sessions."""

from typing import TYPE_CHECKING, Any

import click

from turnkeeper.errors import SetupError
from turnkeeper_cli.client_flags import TEXT, client_flags, sender_flag, with_client
from turnkeeper_cli.service_flags import flag

if TYPE_CHECKING:
    from turnkeeper.client import Client
    from turnkeeper.v1.session_service_pb2 import Receipt

UINT32 = click.IntRange(0, 2**32 - 1)

session_argument = click.argument("session_id", type=TEXT, metavar="SESSION")
json_flag = flag("--json", "Print one line of JSON for each.", is_flag=True)


@click.command()
@flag("--limit", "The most to list; 0 lists all.", type=UINT32, default=50, metavar="N")
@json_flag
@client_flags
def sessions(limit: int, json: bool, **flags: Any) -> None:
    """List sessions and their state, newest first."""
    from turnkeeper_cli.listings import print_sessions

    with_client(flags, lambda client: print_sessions(client, limit, json))


@click.command()
@session_argument
@flag("--follow", "Go on printing events as they are stored.", is_flag=True)
@flag("--after", "Start after this event.", type=UINT32, default=0, metavar="SEQ")
@json_flag
@client_flags
def log(session_id: str, follow: bool, after: int, json: bool, **flags: Any) -> None:
    """Print a session's history."""
    from turnkeeper_cli.listings import print_log

    with_client(flags, lambda client: print_log(client, session_id, after, follow, json))


@click.command()
@session_argument
@click.argument("words", nargs=-1, type=TEXT, metavar="[TEXT]...")
@flag(
    "--queue-policy",
    "What becomes of waiting messages. By default TEXT drops its sender's, and they stay without.",
    type=click.Choice(["keep", "drop_own", "drop_all"]),
)
@sender_flag
@client_flags
def interrupt(session_id: str, words: tuple[str, ...], sender: str, **flags: Any) -> None:
    """End the current turn now. TEXT, if given, runs next."""
    receipt = with_client(
        flags,
        lambda client: client.interrupt(
            session_id, " ".join(words), queue_policy=flags["queue_policy"], sender=sender
        ),
    )
    click.echo("; ".join(_effects(receipt)) or "no turn was under way")


@click.command()
@session_argument
@client_flags
def stop(session_id: str, **flags: Any) -> None:
    """End a session's turn, queue, tasks and children."""
    receipt = with_client(flags, lambda client: client.stop(session_id))
    click.echo("; ".join(["stopped", *_effects(receipt)]))


@click.command()
@session_argument
@click.argument("call_id", type=TEXT, metavar="CALL")
@client_flags
def approve(session_id: str, call_id: str, **flags: Any) -> None:
    """Let a tool call that waits for approval run."""
    with_client(flags, lambda client: client.approve(session_id, call_id))
    click.echo("approved")


@click.command()
@session_argument
@click.argument("call_id", type=TEXT, metavar="CALL")
@click.argument("words", nargs=-1, type=TEXT, metavar="[REASON]...")
@client_flags
def deny(session_id: str, call_id: str, words: tuple[str, ...], **flags: Any) -> None:
    """Refuse a tool call that waits for approval."""
    with_client(flags, lambda client: client.deny(session_id, call_id, " ".join(words)))
    click.echo("denied")


@click.command()
@session_argument
@click.argument("new_id", type=TEXT, default="", metavar="[NEW_SESSION]")
@flag("--turn", "The last turn to copy; by default the last that ended.", type=UINT32, metavar="N")
@client_flags
def fork(session_id: str, new_id: str, turn: int | None, **flags: Any) -> None:
    """Copy a session up to a turn, and print the copy's id."""
    from turnkeeper.v1.session_pb2 import SESSION_STATE_IDLE, SESSION_STATE_STOPPED
    from turnkeeper_cli.terminal import safe

    async def copy(client: "Client") -> str:
        last = turn
        if last is None:
            session = await client.session(session_id)
            ended = session.state in (SESSION_STATE_IDLE, SESSION_STATE_STOPPED)
            last = session.turn if ended else session.turn - 1
        return (await client.fork(session_id, last, new_id)).session_id

    click.echo(safe(with_client(flags, copy)))


@click.command()
@session_argument
@flag("--yes", "Do not ask first. Only a terminal is ever asked.", is_flag=True)
@client_flags
def delete(session_id: str, yes: bool, **flags: Any) -> None:
    """Erase a session and its child sessions for good."""
    from turnkeeper_cli.terminal import is_interactive, one_line

    question = f"Erase {one_line(session_id)} and its child sessions for good?"
    if not yes and is_interactive() and not click.confirm(question):
        raise SetupError("nothing was deleted")
    with_client(flags, lambda client: client.delete(session_id))
    click.echo("deleted")


def _effects(receipt: "Receipt") -> list[str]:
    dropped = len(receipt.dropped_message_ids)
    effects = [
        (receipt.ended_turn, f"ended turn {receipt.ended_turn}"),
        (dropped, f"dropped {dropped} waiting message{'s' * (dropped != 1)}"),
        (receipt.started_turn, f"started turn {receipt.started_turn}"),
    ]
    return [words for happened, words in effects if happened]
