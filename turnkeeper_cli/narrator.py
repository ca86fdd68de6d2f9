"""A turn as it happens, in plain lines: for `ask` and the line chat."""

from turnkeeper.v1.event_pb2 import SessionEvent
from turnkeeper.v1.session_pb2 import WAITING_ON_CLIENT
from turnkeeper_cli import wording
from turnkeeper_cli.terminal import Printer, one_line


class Narrator:
    def __init__(self, printer: Printer, replies: bool = True) -> None:
        self._printer = printer
        self._replies = replies
        self._previewed = False
        self._names: dict[tuple[bool, str], str] = {}

    def show(self, event: SessionEvent) -> None:
        match event.WhichOneof("kind"):
            case "text_delta" if self._replies:
                self._printer.write(event.text_delta.text)
                self._previewed = True
            case "assistant_message" | "turn_ended":
                self._printer.end_line()
                self._previewed = False
            case "retrying":
                # What was printed cannot be taken back.
                void = "; disregard the reply above" if self._previewed else ""
                self._printer.note(f"retrying{void}: {one_line(event.retrying.detail, 500)}")
                self._previewed = False
            case "history_edited":
                self._printer.note(wording.edit(event.history_edited))
        self._show_tools(event, child=False)

    def pass_over(self, event: SessionEvent) -> None:
        """Learn the names of open calls from an event that is not to be printed."""
        for call in event.assistant_message.tool_calls:
            self._names[False, call.call_id] = one_line(call.name)
        self._names.pop((False, event.tool_finished.call_id), None)

    def show_child(self, event: SessionEvent) -> None:
        self._show_tools(event, child=True)

    def _show_tools(self, event: SessionEvent, child: bool) -> None:
        lead = "child agent: " if child else ""
        for call in event.assistant_message.tool_calls:
            self._names[child, call.call_id] = one_line(call.name)
            self._printer.note(f"{lead}calling {wording.tool_call(call)}")
        if event.tool_waiting.waiting_on == WAITING_ON_CLIENT:
            name = one_line(event.tool_waiting.call.name)
            self._printer.note(f"{lead}{name} {wording.WAITS[WAITING_ON_CLIENT]}")
        if event.HasField("tool_finished"):
            name = self._names.pop((child, event.tool_finished.call_id), "tool")
            self._printer.note(f"{lead}{name} {wording.tool_result(event.tool_finished)}")
