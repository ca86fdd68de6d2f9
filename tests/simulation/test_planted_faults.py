"""Each fault is a small edit of the real source, which the simulation must catch."""

import inspect
import textwrap

import pytest

from agent_service.history import render, summary, view
from session_service import feed, history, journal
from session_service.core import attempts, calls, commands, fold, messages, turns
from tests.simulation.ledger import Violation
from tests.simulation.world import World

# By name: the function, a piece of its source, what replaces it, and the promise that breaks.
FAULTS = {
    "an interrupt leaves the old attempt open": (
        turns.end_turn, "close_attempt(step)", "pass", {1, 6}),
    "an old attempt's end closes the new turn": (
        attempts.current, " and attempt.number == number", "", {1}),
    "a leftover steer is stranded": (
        messages.start_next_turn, "if state.steers:", "if False:", {2}),
    "the queue runs newest first": (
        messages.start_next_turn, "next(iter(", "next(reversed(", {2}),
    "an interrupt drops other senders' messages": (
        commands._overtaken, "message.sender == request.message.sender", "True", {2}),
    "receipts are not stored": (
        journal.Journal.write_of, "_receipts(step, fingerprint)", "[]", {2}),
    "tokens spent on a summary are lost in a crash": (
        attempts.report, "step.needs_snapshot = True", "pass", {2}),
    "a reply route is not told": (
        messages.send_outcome, "if message.reply_to:", "if False:", {2}),
    "a task's result is lost in a crash": (
        attempts.recover, "tasks.lose(step, task)", "pass", {2}),
    "history is read when it is sent, not when it is ordered": (
        history.History.chunks_after, "return _chunks", "yield from _chunks", {2, 3}),
    "a summary hides what came after it": (
        view.view_of, "place > view.summarized_through", "place > view.thinking_from", {2}),
    "a turn ends with calls that have no result": (
        turns.end_turn, "list(turn.calls.values())", "[]", {3}),
    "thinking is kept after the history changes": (
        view._apply_edit, "view.thinking_from = entry.place", "pass", {3}),
    "the model's repeated call ids are sent back": (
        render._Writer._call_block, "while call_id in self._call_ids", "while False", {3}),
    "blank text is sent back": (
        render._Writer._stored_blocks, 'not _is_blank(block["text"])', "True", {3}),
    "a summary ends between a call and its result": (
        summary._find_cut, " and not open_calls", "", {3}),
    "a tool runs again after a crash": (
        attempts._give_up_running_calls, "not call.plan.idempotent", "False", {4}),
    "a tool runs before its start is stored": (
        turns._instruct, "if not call.started:", "if False:", {4}),
    "approval is skipped": (
        calls.sort_out, "plan.needs_approval and", "False and", {4}),
    "a subscriber that lags skips events": (
        feed.Subscriber.offer, "self._behind or ", "", {5}),
    "a broken attempt is not replaced": (
        attempts.broken, "close_attempt(step)", "pass", {6}),
    "children outlive their parent's turn": (
        fold._tool_waiting, "turn.children.append(waiting.child_session_id)", "pass", {6}),
}  # fmt: skip


def plant(monkeypatch, function, piece, replacement):
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(piece) == 1, "the source has changed: plant the fault anew"
    names = dict(function.__globals__)
    exec(source.replace(piece, replacement), names)
    monkeypatch.setattr(function, "__code__", names[function.__name__].__code__)


@pytest.mark.parametrize("name", FAULTS)
def test_the_simulation_catches_the_fault_and_names_its_seed(monkeypatch, name):
    *fault, promises = FAULTS[name]
    plant(monkeypatch, *fault)

    with pytest.raises(Violation) as caught:
        for seed in range(40):
            World(seed).run()

    assert caught.value.promise in promises
    assert f"--seed {seed} " in caught.value.__notes__[-1]
