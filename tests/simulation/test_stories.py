"""Races too narrow for the random workload, told input by input."""

import pytest

from session_service.core import inputs
from session_service.core.rules import decide
from session_service.core.state import Live, State
from session_service.core.step import Refused
from session_service.reading import fork_order
from tests.simulation.store import finish
from tests.simulation.world import World
from turnkeeper.agent.v1.agent_service_pb2 import RunTurnResponse
from turnkeeper.settings import Settings
from turnkeeper.v1 import session_service_pb2 as api
from turnkeeper.v1.session_pb2 import SessionOptions


def test_an_approval_that_expired_while_the_service_was_down_cannot_be_given():
    state, settings = State("s", "seed"), Settings(agents={})
    pay = RunTurnResponse(reply={"calls": [{"call": {"name": "pay"}, "needs_approval": True}]})
    send = api.SendRequest(request_id="1", message={"text": "Pay."})
    for input in inputs.Command(send), inputs.Ready(1), inputs.Report(1, pay):
        decide(state, input, settings, 1)
    (call_id,) = state.turn.calls
    approve = api.ResolveToolRequest(request_id="2", call_id=call_id, approval={"approved": True})

    state.live, later = Live(), 2 + settings.limits.approval_seconds
    decide(state, inputs.Recover(), settings, later)

    with pytest.raises(Refused) as refusal:
        decide(state, inputs.Command(approve), settings, later)
    assert refusal.value.reason == api.REFUSAL_REASON_TOO_LATE


def test_a_fork_of_a_fork_without_history_keeps_the_options():
    world = World(0)
    world.calm_down()
    options = {"agent": "helper", "tool_mode": "TOOL_MODE_READ_ONLY"}

    def talk(id, options=None):
        send = api.SendRequest(request_id="1", message={"text": "Hello."}, options=options)
        world.session(id).take(inputs.Command(send))
        world.drain()

    def fork(source, turn, id):
        order = finish(fork_order(world.store, world.session(source).key, turn))
        world.session(id).take(order)
        return world.session(id).state.options

    talk("first", options)
    fork("first", 0, "edited")
    talk("edited")

    assert fork("edited", 1, "one turn") == SessionOptions(**options)
    assert fork("edited", 0, "no turn") == SessionOptions(**options)
