"""All that waits, just above the input: an approval, the queue, and messages offered back."""

from collections.abc import Callable
from functools import partial

from rich.text import Text
from textual.containers import VerticalGroup

from turnkeeper.v1.message_pb2 import ADMISSION_QUEUED, ORIGIN_CLIENT, ORIGIN_TASK
from turnkeeper_cli import wording
from turnkeeper_cli.chat import look
from turnkeeper_cli.chat.controls import Choice, TrayLine
from turnkeeper_cli.chat.conversation import Conversation, Returned, Waiting
from turnkeeper_cli.family import Approval
from turnkeeper_cli.terminal import one_line

Item = Waiting | Returned

LINES = 4
# A line for a message that arrives sooner would only flicker.
SLOW_SECONDS = 0.3


class Tray(VerticalGroup):
    def __init__(
        self,
        conversation: Conversation,
        edit: Callable[[Item], None],
        remove: Callable[[Item], None],
        answer: Callable[[Approval, bool], None],
    ) -> None:
        self._approval = TrayLine("approval")
        self._more = TrayLine("more")
        self._lines = [TrayLine(f"item-{index}") for index in range(LINES)]
        self._sending = TrayLine("sending")
        super().__init__(self._approval, self._more, *self._lines, self._sending, id="tray")
        self.display = False
        self.border_title = "Waiting"
        self._conversation = conversation
        self._edit, self._remove, self._answer = edit, remove, answer

    def last(self) -> Item | None:
        """The item that the keys act on."""
        returned = self._conversation.returned
        return returned[-1] if returned else self._conversation.last_own()

    def redraw(self, in_view: Callable[[tuple[str, ...]], bool]) -> None:
        conversation = self._conversation
        self._draw_approval(in_view)
        items: list[Item] = [*conversation.waiting.values(), *conversation.returned]
        hidden, last = len(items) - LINES, self.last()
        self._more.show(Text(f"… {hidden:,} more before these", look.MUTED) if hidden > 0 else None)
        shown = items[-LINES:]
        for index, line in enumerate(self._lines):
            if index < len(shown):
                self._draw_item(line, shown[index], keyed=shown[index] is last)
            else:
                line.show(None)
        sending = conversation.unconfirmed(SLOW_SECONDS)
        words = one_line(" · ".join(map(one_line, sending)))
        self._sending.show(_entry("… sending", look.MUTED, words) if sending else None)
        self.display = any(line.display for line in self.children)

    def _draw_approval(self, in_view: Callable[[tuple[str, ...]], bool]) -> None:
        """The call that the keys would answer is always on screen: in its turn, or else here."""
        approvals = list(self._conversation.family.approvals.values())
        if not approvals or in_view(approvals[0].path):
            self._approval.show(None)
            return
        count = f" (1 of {len(approvals)})" if len(approvals) > 1 else ""
        self._approval.show(
            _entry(f"? allow{count}", look.YELLOW, wording.tool_call(approvals[0].call)),
            Choice("Approve", "^Y", partial(self._answer, approvals[0], True), "good"),
            Choice("Deny", "^N", partial(self._answer, approvals[0], False), "bad"),
        )

    def _draw_item(self, line: TrayLine, item: Item, keyed: bool) -> None:
        if isinstance(item, Returned):
            words, removal = _entry(f"↩ {item.why}", look.YELLOW, one_line(item.text)), "Discard"
        else:
            words, removal = _waiting_entry(item), "Withdraw"
            if item.accepted.origin != ORIGIN_CLIENT:
                line.show(words)
                return
        line.show(
            words,
            Choice("Edit", "↑" if keyed else " ", partial(self._edit, item)),
            Choice(removal, "^R" if keyed else "  ", partial(self._remove, item)),
        )


def _waiting_entry(waiting: Waiting) -> Text:
    accepted = waiting.accepted
    text = one_line(wording.message_text(accepted.message))
    if accepted.origin == ORIGIN_TASK:
        return _entry("◆ background", look.VIOLET, text)
    if sender := one_line(accepted.message.sender, 20):
        text = f"{sender}: {text}"
    if accepted.admission == ADMISSION_QUEUED:
        return _entry(f"#{waiting.number} queued", look.BLUE, text)
    return _entry(f"#{waiting.number} steer ", look.CYAN, text)


def _entry(label: str, colour: str, text: str) -> Text:
    return Text.assemble((label, f"bold {colour}"), "  ", text)
