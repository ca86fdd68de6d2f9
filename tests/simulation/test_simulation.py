from collections import Counter

import pytest

from tests.simulation.world import World
from turnkeeper.v1 import event_pb2, message_pb2, session_pb2

SEEDS = range(20)


@pytest.fixture(scope="module")
def seen():
    return sum((World(seed).run().seen for seed in SEEDS), Counter())


def missing(seen, names):
    return [name for name in names if not seen[name]]


def test_the_promises_hold_under_every_fault(seen):
    faults = ["crash", "shut down", "commit in doubt", "cool", "jump", "task lost"]
    faults += ["kill agent", "drain agent", "freeze agent", "hang agent"]
    assert not missing(seen, [*faults, "duplicate", "late report", "letter twice"])


def test_the_workload_reaches_every_stored_event(seen):
    kinds = event_pb2.SessionEvent.DESCRIPTOR.oneofs_by_name["kind"].fields
    assert not missing(seen, [kind.name for kind in kinds if not kind.name.endswith("_delta")])


@pytest.mark.parametrize(
    "enum",
    [
        event_pb2.ToolStatus,
        event_pb2.EndReason,
        event_pb2.DropReason,
        message_pb2.Admission,
        message_pb2.Origin,
        session_pb2.WaitingOn,
        session_pb2.SessionState,
    ],
    ids=lambda enum: enum.DESCRIPTOR.name,
)
def test_the_workload_reaches_every_value(seen, enum):
    assert not missing(seen, enum.keys()[1:])


def test_the_workload_reaches_every_feature_and_refusal(seen):
    features = ["summary", "set aside", "partial reply", "fork", "delete", "webhook"]
    features += ["idempotent rerun", "no progress"]
    refusals = ["INVALID", "BUSY", "QUEUE_FULL", "STOPPED", "TOO_LATE", "NOT_FOUND"]
    assert not missing(seen, features + refusals)


def test_a_seed_plays_out_the_same_way_each_time():
    def logs():
        return {id: saved.rows for id, saved in World(3).run().store.saved.items()}

    assert logs() == logs()
