"""The commands that can be typed in either chat."""

import re

from turnkeeper.client import ClientError
from turnkeeper_cli.chat.conversation import Conversation, Waiting

COMMANDS = {
    "/queue TEXT": "give TEXT a turn of its own, after the others",
    "/steer TEXT": "add TEXT to the turn at its next round",
    "/interrupt [TEXT]": "end the turn now; TEXT runs next",
    "/stop": "end the turn, the queue and background tasks",
    "/withdraw [N]": "take back waiting message N, or your last",
    "/approve": "let the tool that waits for approval run",
    "/deny [REASON]": "refuse it",
    "/help": "show this",
    "/quit": "leave; a turn under way goes on",
}

# A path such as /etc/hosts is no command.
_COMMAND = re.compile(r"\s*/([a-z]+)(?:\s+(.*))?", re.DOTALL)


class Mistake(ClientError):
    """A command that cannot be carried out as it was typed."""


def parse(line: str) -> tuple[str, str]:
    """The command's name, or "" for a message, and its text. `//` stands for a slash."""
    if found := _COMMAND.fullmatch(line):
        return found[1], (found[2] or "").rstrip()
    return "", line[1:] if line.startswith("//") and _COMMAND.fullmatch(line[1:]) else line


async def perform(conversation: Conversation, name: str, text: str) -> None:
    match name:
        case "":
            await conversation.send(text)
        case "queue" | "steer":
            if not text:
                raise Mistake(f"/{name} needs a message")
            await conversation.send(text, name)
        case "interrupt":
            if not text and not conversation.running:
                raise Mistake("no turn is under way")
            await conversation.interrupt(text)
        case "stop":
            if not conversation.turn:
                raise Mistake("there is nothing to stop yet")
            await conversation.stop()
        case "withdraw":
            await conversation.withdraw(waiting_message(conversation, text))
        case "approve" | "deny":
            approval = next(iter(conversation.family.approvals.values()), None)
            if approval is None:
                raise Mistake("nothing waits for approval")
            await conversation.family.resolve(approval, name == "approve", text)
        case _:
            raise Mistake(f"/{name} is no command: see /help, or type //{name} to send it")


def waiting_message(conversation: Conversation, number: str) -> Waiting:
    if not number and (last := conversation.last_own()):
        return last
    for waiting in conversation.withdrawable():
        if number.removeprefix("#") == str(waiting.number):
            return waiting
    raise Mistake(f"no message {number or 'of yours'} is waiting")
