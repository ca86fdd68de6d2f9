"""The log with its edits applied."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from agent_service.history.record import PromptRecord, Record, decode_record
from turnkeeper.agent.v1.agent_service_pb2 import Entry
from turnkeeper.v1.message_pb2 import Attachment

# As with the renderer's own notes, changing it costs stored sessions their thinking and cache.
SET_ASIDE = "[This content was set aside, because the model's API would not take it.]"


@dataclass(slots=True)
class View:
    summary: str = ""
    summary_entry: Entry = field(default_factory=Entry)
    summarized_through: int = 0
    # The messages, replies and results that the summary does not cover, each with its kind.
    shown: list[tuple[str, Entry]] = field(default_factory=list)
    # By seq, for the replies that have one.
    records: dict[int, Record] = field(default_factory=dict)
    # The seqs of what has been set aside whole, and of what has lost only its attachments.
    set_aside: set[int] = field(default_factory=set)
    stripped: set[int] = field(default_factory=set)
    # Thinking before this place is signed for a conversation that has since changed.
    thinking_from: int = 0
    prompt: PromptRecord = field(default_factory=lambda: PromptRecord("", []))
    # Refusals since the last whole reply.
    refusals: int = 0
    # Replies that stopped short since the last message or result.
    unfinished: int = 0

    def attachments_of(self, kind: str, entry: Entry) -> Sequence[Attachment]:
        if kind == "reply" or entry.seq in self.set_aside or entry.seq in self.stripped:
            return ()
        if kind == "message":
            return entry.message.message.attachments
        return entry.result.output.attachments


def view_of(entries: Sequence[Entry]) -> View:
    view = View()
    for entry in entries:
        kind = entry.WhichOneof("kind")
        if kind == "edit":
            _apply_edit(view, entry)
            if entry.edit.summarized_through_seq:
                view.summarized_through = entry.edit.summarized_through_seq
                view.summary, view.summary_entry = entry.edit.summary, entry
        elif kind is not None:
            view.shown.append((kind, entry))
            if kind == "reply":
                _note_reply(view, entry)
            else:
                view.unfinished = 0
    if view.summarized_through:
        view.shown = [item for item in view.shown if item[1].place > view.summarized_through]
        if view.summary_entry.seq in view.set_aside:
            view.summary = SET_ASIDE
    return view


def last_prompt(entries: Sequence[Entry]) -> PromptRecord | None:
    """View.prompt, for a caller that needs nothing else."""
    for entry in reversed(entries):
        opaque = entry.opaque
        if opaque and b'"prompt":' in opaque and (prompt := decode_record(opaque).prompt):
            return prompt
    return None


def _apply_edit(view: View, entry: Entry) -> None:
    record = decode_record(entry.opaque)
    (view.stripped if record.attachments_only else view.set_aside).update(entry.edit.set_aside_seqs)
    view.thinking_from = entry.place
    view.prompt = record.prompt or view.prompt
    view.refusals += record.refused


def _note_reply(view: View, entry: Entry) -> None:
    if view.refusals and not entry.reply.partial:
        view.refusals = 0
    if opaque := entry.opaque:
        view.records[entry.seq] = record = decode_record(opaque)
        view.unfinished += bool(record.stop)
        if record.prompt or record.drops_thinking:
            view.thinking_from = entry.place
            view.prompt = record.prompt or view.prompt
