"""Agents that reach each other through a tool's context."""

import asyncio
import json

import grpc
import pytest

from tests.tools.conftest import SECRET, TOKEN
from turnkeeper import ToolContext
from turnkeeper.testing import Call, Signal
from turnkeeper.v1 import session_service_pb2 as api
from turnkeeper.v1 import session_service_pb2_grpc as rpc


def repeat_result(request):
    return request.tool_results[0].text


async def events_of(client, session_id, kind):
    return [getattr(e, kind) async for e in client.events(session_id) if e.HasField(kind)]


async def test_a_tool_knows_its_session_turn_and_call(client, model, session_id):
    model.add("Hello.", Call("whoami", {}), repeat_result)
    await client.ask(session_id, "Hello.")
    outcome = await client.ask(session_id, "Who?")
    [started] = await events_of(client, session_id, "tool_started")
    assert json.loads(outcome.ended.text) == ["acme", session_id, 2, started.call_id, 0]


@pytest.mark.parametrize("tool", ["ask", "ask_blocking"])
async def test_a_tool_asks_a_session_in_its_own_namespace_and_names_its_caller(
    client, model, session_id, tool
):
    other = f"{session_id}-other"
    model.add(Call(tool, {"session": other}), "The answer.", repeat_result)
    assert (await client.ask(session_id, "Go.")).ended.text == "The answer."
    [accepted] = await events_of(client, other, "message_accepted")
    caller = accepted.message.caller
    assert (caller.session_id, caller.turn, caller.hops) == (session_id, 1, 1)


async def test_a_context_s_client_carries_the_trace_and_ends_with_the_call(
    pair, client, session_id
):
    context = ToolContext("caller", traceparent=f"00-{'a' * 32}-{'b' * 16}-01")
    await context.client_for(pair.address, token=TOKEN).ask(session_id, "Question.")
    await context.close()
    [accepted] = await events_of(client, session_id, "message_accepted")
    assert accepted.message.traceparent == context.traceparent
    with pytest.raises(RuntimeError, match="has ended"):
        context.client_for(pair.address)


@pytest.mark.parametrize("size", [1, 2, 3])
async def test_a_ring_of_agents_asking_each_other_is_refused_as_busy(
    client, model, session_id, size
):
    ring = [f"{session_id}-{n}" for n in range(size)]
    for n in range(size):
        asking = {"session": ring[(n + 1) % size], "meeting": session_id, "of": size}
        model.on(f"agent{n}", Call("ask", asking), repeat_result)
    outcomes = await asyncio.gather(*(client.ask(s, f"agent{n}") for n, s in enumerate(ring)))
    assert all("Busy" in outcome.ended.text for outcome in outcomes)


async def test_a_message_forwarded_in_a_circle_stops_at_the_hop_limit(client, model, session_id):
    ring = [f"{session_id}-{n}" for n in range(3)]
    forwards, refusals = [], Signal("a refusal")

    def pass_it_on(request):
        if not request.tool_results:
            forwards.append(ring[(len(forwards) + 1) % 3])
            return Call("forward", {"session": forwards[-1]})
        if request.tool_results[0].is_error:
            refusals.set(request.tool_results[0].text)
        return "Done."

    model.add(pass_it_on)
    await client.send(ring[0], "Pass it on.")
    assert "TooManyHops" in await refusals
    accepted = [a for name in ring for a in await events_of(client, name, "message_accepted")]
    assert sorted(a.message.caller.hops for a in accepted) == list(range(9))
    for name in ring:
        await client.stop(name)


async def test_another_deployment_gets_the_caller_but_never_our_secret(client, model, session_id):
    seen = {}

    class Elsewhere(rpc.SessionServiceServicer):
        async def Send(self, request, context):
            seen.update(message=request.message, headers=dict(context.invocation_metadata()))
            return api.SendResponse()

    server = grpc.aio.server()
    rpc.add_SessionServiceServicer_to_server(Elsewhere(), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    try:
        model.add(Call("ask_elsewhere", {"server": address}), "Done.")
        await client.ask(session_id, "Go.")
    finally:
        await server.stop(None)
    assert (seen["message"].caller.session_id, seen["message"].caller.hops) == (session_id, 1)
    assert seen["headers"]["authorization"] == "Bearer their-token"
    assert SECRET not in str(seen["headers"])
    assert "acme" not in str(seen["headers"])
