"""Chooses what to set aside when the model's API rejects or refuses a request."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from agent_service.history.record import Record, decode_record, encode_record
from agent_service.history.render import Rendered
from agent_service.history.view import View
from turnkeeper.agent.v1.agent_service_pb2 import Edit, Entry
from turnkeeper.v1.event_pb2 import HistoryEdited

_PATH = re.compile(r"messages\.(\d{1,9})\.content\.(\d{1,9})")
_ABOUT_ATTACHMENTS = re.compile(r"image|pdf|document|media", re.IGNORECASE)
_NOUNS = {"message": "message", "reply": "reply", "result": "tool result", "edit": "summary"}
_LISTED = 5

Item = tuple[str, Entry]


@dataclass(frozen=True, slots=True)
class Choice:
    items: list[Item]
    attachments_only: bool = False

    def edit(self, reason: str, *, refused: bool = False) -> Edit:
        named = [f"the {_NOUNS[kind]} at event {e.seq}" for kind, e in self.items[-_LISTED:]]
        if len(self.items) > _LISTED:
            named.append(f"{len(self.items) - _LISTED} before them")
        what = ("the attachments of " if self.attachments_only else "") + ", ".join(named)
        return Edit(
            edited=HistoryEdited(set_aside_seqs=[entry.seq for _, entry in self.items]),
            opaque=encode_record(Record(attachments_only=self.attachments_only, refused=refused)),
            detail=f"Set aside {what}, which the model no longer sees: {reason}",
        )


def named_by(words: str, view: View, request: Rendered) -> Choice | None:
    """The content that an error points at, if it does."""
    path = _PATH.search(words)
    if path is None:
        return None
    try:
        seq = request.sources[int(path[1])][int(path[2])]
    except IndexError:
        return None
    for kind, entry in _standing(view):
        if entry.seq == seq:
            attached = view.attachments_of(kind, entry) and _ABOUT_ATTACHMENTS.search(words)
            return Choice([(kind, entry)], attachments_only=bool(attached))
    return None


def suspects(words: str, view: View) -> Iterator[Choice]:
    """What to try leaving out after an error that points at nothing: newest first, ever more."""
    standing = _standing(view)
    attached = [item for item in standing if view.attachments_of(*item)]
    if _ABOUT_ATTACHMENTS.search(words):
        yield from (Choice(items, attachments_only=True) for items in _growing(attached))
    elif fresh := [item for item in unanswered(view) if view.attachments_of(*item)]:
        yield Choice(fresh, attachments_only=True)
    yield from map(Choice, _growing(standing))


def after_refusal(view: View) -> Choice:
    """What the model had not yet answered. If refusals go on, the cause must lie further back."""
    count = len(unanswered(view)) + (2**view.refusals if view.refusals >= 2 else 0)
    return Choice(_standing(view)[-count:] if count else [])


def unanswered(view: View) -> list[Item]:
    """All that came after the last whole reply."""
    start = len(view.shown)
    while start and (view.shown[start - 1][0] != "reply" or view.shown[start - 1][1].reply.partial):
        start -= 1
    return [item for item in view.shown[start:] if item[1].seq not in view.set_aside]


def waiting_messages(view: View) -> list[Item]:
    """The messages that end the history, which no summary covers."""
    newest = itertools.takewhile(lambda item: item[0] == "message", reversed(view.shown))
    return [item for item in newest if item[1].seq not in view.set_aside][::-1]


def _standing(view: View) -> list[Item]:
    """A summary may quote the very content that the API will not take, so it is among these."""
    items = [("edit", view.summary_entry), *view.shown] if view.summary else view.shown
    return [item for item in items if item[1].seq not in view.set_aside]


def _growing(items: list[Item]) -> Iterator[list[Item]]:
    count = 1
    while count < len(items):
        yield items[-count:]
        count *= 2
    if items:
        yield items


def next_largest(view: View, largest_first: list[Item], tried: Edit | None) -> Choice | None:
    """What to try leaving out after `tried`, when messages do not fit in the context."""
    if tried is None and (attached := [i for i in largest_first if view.attachments_of(*i)]):
        return Choice(attached, attachments_only=True)
    whole = tried is not None and not decode_record(tried.opaque).attachments_only
    count = len(tried.edited.set_aside_seqs) if tried is not None and whole else 0
    return Choice(largest_first[: max(1, 2 * count)]) if count < len(largest_first) else None
