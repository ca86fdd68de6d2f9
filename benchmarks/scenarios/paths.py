"""A turn that takes each path, beside a plain turn. All that is not Turnkeeper answers at once."""

import asyncio
import base64
import secrets
import shutil
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

import standardwebhooks
from aiohttp import web
from google.protobuf.json_format import ParseDict

from benchmarks.rig import Rig
from benchmarks.scenarios.driving import (
    AGENT,
    TOOLS_CONFIG,
    TOOLS_ENV,
    Cost,
    Row,
    check_outcome,
    cost_of,
    median_cost,
)
from benchmarks.systems.turnkeeper import ConverseStream, Turnkeeper, start_turnkeeper
from benchmarks.workloads import ADD_INPUT, CALLS, CHILD, HELLO, Unpaced
from turnkeeper.v1 import session_service_pb2 as api
from turnkeeper.v1.event_pb2 import Outcome
from turnkeeper.v1.message_pb2 import ToolOutput, UserMessage
from turnkeeper.v1.session_pb2 import ClientTools, SessionOptions, ToolDefinition

SAMPLES = 40
AT_ONCE = 100
BURSTS = 3
CLIENT_TOOL = ToolDefinition(name="add_at_client", input_schema_json='{"type": "object"}')

Turn = Callable[[ConverseStream], Awaitable[object]]


class Receiver:
    """A reply route on loopback, which checks each signature."""

    def __init__(self) -> None:
        self.secret = f"whsec_{base64.b64encode(secrets.token_bytes(24)).decode()}"
        self.runner = web.ServerRunner(web.Server(self._take))
        self._outcomes: defaultdict[str, asyncio.Queue[Outcome]] = defaultdict(asyncio.Queue)

    async def start(self) -> str:
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{self.runner.addresses[0][1]}/"

    async def turn(self, stream: ConverseStream) -> None:
        message = UserMessage(text=HELLO.message, reply_to="bench")
        await stream.command(send=api.SendRequest(message=message))
        await stream.finish(HELLO)
        check_outcome(await self._outcomes[stream.session_id].get(), HELLO)

    async def _take(self, request: web.BaseRequest) -> web.Response:
        verifier = standardwebhooks.Webhook(self.secret)
        outcome = ParseDict(verifier.verify(await request.read(), dict(request.headers)), Outcome())
        self._outcomes[outcome.session_id].put_nowait(outcome)
        return web.Response()


async def paths(rig: Rig) -> AsyncIterator[Row]:
    receiver = Receiver()
    route = f'[routes.bench]\nurl = "{await receiver.start()}"\nsecret_env = "BENCH_SECRET"\n'
    config = shutil.copytree(AGENT, rig.folder / "paths") / TOOLS_CONFIG.name
    config.write_text(TOOLS_CONFIG.read_text() + route)
    env = {**TOOLS_ENV, "BENCH_SECRET": receiver.secret}
    turns: dict[str, Turn] = {
        "A plain turn": partial(_turn, HELLO),
        "Tool round": partial(_turn, CALLS["add"]),
        "Approval": _approval,
        "Client tool": _client_tool,
        "MCP call": partial(_turn, CALLS["adder__add_by_mcp"]),
        "Child call": partial(_turn, CHILD),
        "Webhook": receiver.turn,
    }
    async with start_turnkeeper(rig, config=config, env=env) as system:
        # The paths take turns, so that a slow moment of the machine falls on all alike.
        alone: dict[str, list[Cost]] = {title: [] for title in turns}
        for _ in range(SAMPLES):
            for title, turn in turns.items():
                alone[title].append(await _at_once(system, turn, 1))
        plain = median_cost(alone["A plain turn"])
        for title, turn in turns.items():
            one = median_cost(alone[title])
            many = median_cost([await _at_once(system, turn, AT_ONCE) for _ in range(BURSTS)])
            yield {
                "": title,
                "end to end at 1, ms": one.ms,
                "own share, ms": one.ms - plain.ms,
                "own share of CPU, ms": one.cpu_ms - plain.cpu_ms,
                f"all of {AT_ONCE} at once, ms": many.ms,
                "CPU ms for each": many.cpu_ms / AT_ONCE,
            }
    await receiver.runner.cleanup()


async def _at_once(system: Turnkeeper, turn: Turn, count: int) -> Cost:
    streams = await asyncio.gather(*(system.open() for _ in range(count)))
    # Let the last turn's clean-up finish, which is no part of this one.
    await asyncio.sleep(0.005)
    cost = await cost_of(system, asyncio.gather(*map(turn, streams)))
    await asyncio.gather(*(stream.close() for stream in streams))
    return cost


async def _turn(workload: Unpaced, stream: ConverseStream) -> None:
    await stream.turn(workload)


async def _approval(stream: ConverseStream) -> None:
    workload = CALLS["add_if_approved"]
    await stream.send(workload.message)
    await _resolve(stream, workload, api.ResolveToolRequest(approval=api.Approval(approved=True)))


async def _client_tool(stream: ConverseStream) -> None:
    workload = CALLS[CLIENT_TOOL.name]
    options = SessionOptions(client_tools=ClientTools(tools=[CLIENT_TOOL]))
    message = UserMessage(text=workload.message)
    await stream.command(send=api.SendRequest(message=message, options=options))
    output = ToolOutput(text=str(sum(ADD_INPUT.values())))
    await _resolve(stream, workload, api.ResolveToolRequest(output=output))


async def _resolve(
    stream: ConverseStream, workload: Unpaced, answer: api.ResolveToolRequest
) -> None:
    answer.call_id = (await stream.until("tool_waiting")).tool_waiting.call.call_id
    await stream.command(resolve_tool=answer)
    check_outcome(Outcome(ended=(await stream.until("turn_ended")).turn_ended), workload)
