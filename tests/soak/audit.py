"""Holds the clients' receipts, the tools' effects and the webhooks against the log."""

import json
from collections import Counter, defaultdict

from tests.simulation.ledger import NEVER_RAN, Ledger, Violation
from turnkeeper.v1.event_pb2 import TOOL_STATUS_OK
from turnkeeper.v1.message_pb2 import ORIGIN_CLIENT

LOST, DOUBLED, INVALID = "lost", "doubled", "invalid requests"
OVERLAPPING, STUCK = "overlapping turns", "stuck"
KINDS = (LOST, DOUBLED, INVALID, OVERLAPPING, STUCK)
KIND_OF_PROMISE = {1: OVERLAPPING, 2: LOST, 3: INVALID, 4: DOUBLED, 5: LOST, 6: STUCK}
RUN_ELSEWHERE = ("locate", "ask_agent")


def audit(evidence):
    """The findings of each kind, in words."""
    found = {kind: [] for kind in KINDS}
    found[INVALID] += evidence.rejections
    found[STUCK] += evidence.stuck
    found[DOUBLED] += [f"the model was shown {mark} twice" for mark in evidence.shown_twice]
    posted = defaultdict(list)
    for webhook_id, outcome in evidence.webhooks:
        posted[outcome.session_id, outcome.message_id].append((webhook_id, outcome))
    unclaimed = Counter(evidence.effects)
    for id, file in evidence.sessions.items():
        try:
            ledger = _replay(file)
        except Violation as violation:
            kind = DOUBLED if "twice" in str(violation) else KIND_OF_PROMISE[violation.promise]
            found[kind].append(f"{id}: {violation}")
            continue
        for kind, words in [
            *_receipts(file, ledger),
            *_subscriber(file),
            *_calls(file, ledger, unclaimed),
            *_webhooks(id, file, ledger, posted),
        ]:
            found[kind].append(f"{id}: {words}")
    found[LOST] += [f"no log has the call that left {ticket}" for ticket in unclaimed]
    return found


def own_events(file, kind):
    return [
        getattr(event, kind) for event in file.log[file.copied_through :] if event.HasField(kind)
    ]


def _replay(file):
    ledger = Ledger()
    for event in file.log:
        ledger.add(event)
        if event.seq == file.copied_through:
            ledger.tasks.clear()
    return ledger


def _receipts(file, ledger):
    if ledger.busy or ledger.waiting:
        yield STUCK, "its log ends with work to do"
    if ledger.tasks:
        yield LOST, "a background task never reported"
    firsts = {}
    for receipt in file.receipts:
        id = receipt.request_id
        first = firsts.setdefault(id, receipt)
        if first is not receipt and not (
            receipt.duplicate and first.after_seq == receipt.after_seq
        ):
            yield DOUBLED, f"the repeat of {id} was obeyed"
        if receipt.admission and id not in ledger.outcomes:
            yield LOST, f"{id} was acknowledged and has no outcome"
        for dropped in receipt.dropped_message_ids:
            if dropped in ledger.places or dropped not in ledger.outcomes:
                yield LOST, f"{id} says that it dropped {dropped}, and the log does not"
    for accepted in own_events(file, "message_accepted"):
        if accepted.origin == ORIGIN_CLIENT and accepted.message_id not in firsts:
            yield DOUBLED, f"{accepted.message_id} is in the log, though it was refused"
    for outcome in file.outcomes:
        if not _agrees(outcome, ledger):
            yield LOST, f"the Ask of {outcome.message_id} got another outcome than the log's"


def _agrees(outcome, ledger):
    event = ledger.outcomes.get(outcome.message_id)
    told = (outcome.turn, outcome.ended, outcome.dropped)
    return event is not None and told == (event.turn, event.turn_ended, event.message_dropped)


def _subscriber(file):
    if file.watched is not None and file.watched != file.log:
        seqs = [event.seq for event in file.watched]
        if len(set(seqs)) < len(seqs):
            yield DOUBLED, "its subscriber saw an event twice"
        else:
            yield LOST, "its subscriber saw other events than the log has"


def _calls(file, ledger, unclaimed):
    for reply in own_events(file, "assistant_message"):
        for call in reply.tool_calls:
            if call.name in RUN_ELSEWHERE:
                continue
            note = ledger.calls[call.call_id]
            runs = unclaimed.pop(json.loads(call.input_json)["ticket"], 0)
            may_run = note.started and note.status not in NEVER_RAN
            if runs > may_run and not (may_run and call.name == "read"):
                yield DOUBLED, f"{call.name} ({call.call_id}) ran {runs} times"
            if not runs and note.status == TOOL_STATUS_OK:
                yield LOST, f"{call.name} ({call.call_id}) has a result and left no effect"


def _webhooks(id, file, ledger, posted):
    for accepted in own_events(file, "message_accepted"):
        message_id = accepted.message_id
        posts = posted[id, message_id]
        if len({webhook_id for webhook_id, _ in posts}) > bool(accepted.message.reply_to):
            yield DOUBLED, f"the outcome of {message_id} was posted under a second id"
        if not all(_agrees(outcome, ledger) for _, outcome in posts):
            yield LOST, f"the route of {message_id} got another outcome than the log's"
        # Deleting a session gives up on its routes.
        if accepted.message.reply_to and not posts and not file.is_deleted:
            yield LOST, f"the outcome of {message_id} was never posted"
