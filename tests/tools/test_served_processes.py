"""Tools that start processes or hang, MCP servers, and the end of the agent service."""

import asyncio
import json

import pytest

from tests.tools.waiting import gone, pid_in, until
from turnkeeper.testing import Call, Gate, Reply
from turnkeeper.v1.event_pb2 import END_REASON_COMPLETED

WRITER = "sh -c 'echo $$ > pid; while :; do echo line; sleep 0.1; done' & sleep 100"


def writer_in(folder):
    return Call("shell", {"script": WRITER, "folder": str(folder)})


async def test_many_short_commands_run_cleanly_beside_open_streams(client, model, session_id):
    gate = Gate()
    model.on("chatter", Reply("Half", gate, " an answer."))
    chatter = asyncio.create_task(client.ask(f"{session_id}-chat", "chatter"))
    await gate.reached
    tools = ["shell", "plain_shell", "loop_shell"] * 10
    calls = [Call(tool, {"script": f"echo {n}"}) for n, tool in enumerate(tools)]
    script = model.on("commands", Reply(*calls), "Done.")
    await client.ask(session_id, "commands")
    assert [r.text for r in script.requests[1].tool_results] == [f"{n}\n" for n in range(30)]
    gate.release()
    assert (await chatter).ended.text == "Half an answer."


@pytest.mark.parametrize("through_child", [False, True])
async def test_interrupt_ends_a_command_s_grandchildren(
    client, model, session_id, tmp_path, through_child
):
    if through_child:
        model.add(Call("ask_agent", {"agent": "default", "message": "Write."}))
    model.add(writer_in(tmp_path))
    await client.send(session_id, "Go.")
    writer = await pid_in(tmp_path / "pid")
    await client.interrupt(session_id)
    await until(lambda: gone(writer))
    assert (await client.ask(session_id, "Next.")).ended.reason == END_REASON_COMPLETED


async def test_an_mcp_tool_that_is_not_read_only_waits_for_approval(client, model, session_id):
    model.add(Reply(Call("notes__pid", {}), Call("notes__put", {})), "Done.")
    waited = []
    async for event in client.stream(session_id, "Go.", agent="with_mcp"):
        if event.HasField("tool_waiting"):
            waited.append(event.tool_waiting.call.name)
            await client.approve(session_id, event.tool_waiting.call.call_id)
    assert waited == ["notes__put"]
    assert model.requests[1].tool_results[1].text == "put"


async def test_an_interrupt_spares_another_session_on_the_same_mcp_server(
    pair, client, model, session_id
):
    model.add(Call("notes__hang", {}), Call("notes__pid", {}), "Done.")
    await client.send(session_id, "Go.", agent="with_mcp")
    server = await pid_in(pair.folder / "hanging")
    await client.interrupt(session_id)
    await until((pair.folder / "cancelled").exists)
    await client.ask(f"{session_id}-other", "Go.", agent="with_mcp")
    assert model.requests[2].tool_results[0].text == str(server)


async def test_killing_the_service_leaves_no_process_and_changes_no_tool(
    pair, client, model, session_id, tmp_path
):
    model.add(Reply(Call("notes__pid", {}), Call("notes__spawn", {})), "Done.", writer_in(tmp_path))
    await client.ask(session_id, "Go.", agent="with_mcp")
    await client.send(f"{session_id}-writer", "Go.")
    pids = [int(result.text) for result in model.requests[1].tool_results]
    pids.append(await pid_in(tmp_path / "pid"))
    await client.ask(session_id, "Before.")
    before = model.requests[-1]

    pair.agent.kill()
    await until(lambda: all(map(gone, pids)))
    await client.stop(f"{session_id}-writer")

    # The server dies at its next start, so the agent has only the session's record to go by.
    (pair.folder / "crash").touch()
    pair.agent.start()
    await client.ask(session_id, "After.")
    (pair.folder / "crash").unlink()
    assert "unavailable" in pair.agent.log
    assert "hunter2" not in pair.agent.log
    assert json.dumps(model.requests[-1].body["tools"]) == json.dumps(before.body["tools"])


async def test_hung_tools_time_out_and_do_not_keep_the_service_from_ending(
    pair, client, model, session_id
):
    tools = ["hang_in_thread", "hang_despite_cancel", "hang_in_own_thread"]
    model.add(Reply(*(Call(tool, {}) for tool in tools)), "Done.")
    await client.ask(session_id, "Go.")
    for result in model.requests[1].tool_results:
        assert "did not finish within 0.05 seconds" in result.text
    pair.agent.terminate()
    assert pair.agent.wait() == 0
