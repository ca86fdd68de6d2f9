"""A short soak, and the audit on its evidence after one thing in it has been falsified."""

import asyncio
import copy
import json

import pytest

from tests.soak.audit import DOUBLED, INVALID, KINDS, LOST, OVERLAPPING, STUCK, audit, own_events
from tests.soak.deployment import Plan
from tests.soak.report import report, tally
from tests.soak.run import soak
from turnkeeper.v1.event_pb2 import TOOL_STATUS_OK
from turnkeeper.v1.message_pb2 import ADMISSION_QUEUED
from turnkeeper.v1.session_service_pb2 import Receipt

# This seed kills each of the two services once.
PLAN = Plan(faults=4, users=8, dead_peer=2, seed=1)


@pytest.fixture(scope="module")
def evidence(tmp_path_factory):
    return asyncio.run(soak(PLAN, tmp_path_factory.mktemp("soak")))


def test_kills_and_freezes_under_load_break_no_promise(evidence):
    lines = list(report(PLAN, evidence, audit(evidence)))
    assert lines[-5:] == [f"0 {kind}" for kind in KINDS], "\n".join(lines)
    assert {name.split(",")[0] for name in evidence.faults} == {
        "kill",
        "short freeze",
        "long freeze",
    }
    assert evidence.faults["kill, session service"] == evidence.faults["kill, agent service"] == 1
    assert evidence.resubscriptions
    assert tally(evidence)["turns"]["COMPLETED"]


def busiest(evidence):
    files = (file for file in evidence.sessions.values() if file.watched and not file.is_deleted)
    return max(files, key=lambda file: len(file.log) - file.copied_through)


def ticket_that_ran(evidence):
    for file in evidence.sessions.values():
        done = {r.call_id for r in own_events(file, "tool_finished") if r.status == TOOL_STATUS_OK}
        for reply in own_events(file, "assistant_message"):
            for call in reply.tool_calls:
                if call.call_id in done and call.name in ("write", "pay", "notes__note"):
                    return json.loads(call.input_json)["ticket"]
    raise AssertionError("no tool ran")


def a_receipt_without_a_message(evidence):
    busiest(evidence).receipts.append(Receipt(request_id="gone", admission=ADMISSION_QUEUED))


def a_repeat_that_is_obeyed(evidence):
    receipts = busiest(evidence).receipts
    receipts.append(Receipt(request_id=receipts[0].request_id, after_seq=9))


def a_tool_that_runs_twice(evidence):
    evidence.effects[ticket_that_ran(evidence)] += 1


def a_result_without_an_effect(evidence):
    del evidence.effects[ticket_that_ran(evidence)]


def an_event_that_a_subscriber_misses(evidence):
    del busiest(evidence).watched[3]


def an_event_that_a_subscriber_sees_twice(evidence):
    busiest(evidence).watched.insert(3, busiest(evidence).watched[3])


def webhooks_that_never_come(evidence):
    evidence.webhooks.clear()


def a_webhook_under_a_second_id(evidence):
    evidence.webhooks.append(("another", evidence.webhooks[0][1]))


def a_rejected_request(evidence):
    evidence.rejections.append("messages.1: a call has no result")


def a_turn_that_starts_inside_another(evidence):
    log = busiest(evidence).log
    log[2].CopyFrom(log[1])
    log[2].seq, log[2].turn = 3, 2


def a_turn_that_never_ends(evidence):
    del busiest(evidence).log[2:]


@pytest.mark.parametrize(
    ("falsify", "kind"),
    [
        (a_receipt_without_a_message, LOST),
        (a_repeat_that_is_obeyed, DOUBLED),
        (a_tool_that_runs_twice, DOUBLED),
        (a_result_without_an_effect, LOST),
        (an_event_that_a_subscriber_misses, LOST),
        (an_event_that_a_subscriber_sees_twice, DOUBLED),
        (webhooks_that_never_come, LOST),
        (a_webhook_under_a_second_id, DOUBLED),
        (a_rejected_request, INVALID),
        (a_turn_that_starts_inside_another, OVERLAPPING),
        (a_turn_that_never_ends, STUCK),
    ],
)
def test_the_audit_finds(evidence, falsify, kind):
    falsified = copy.deepcopy(evidence)
    falsify(falsified)
    assert len(audit(falsified)[kind]) > len(audit(evidence)[kind])
