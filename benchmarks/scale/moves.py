"""How long running turns are without an owner, when no client asks for them."""

import asyncio
import time
import uuid
from collections.abc import Callable

from benchmarks.scale.replicas import Replicas
from benchmarks.systems.turnkeeper import Turnkeeper
from benchmarks.workloads import PACED
from turnkeeper.v1.message_pb2 import UserMessage
from turnkeeper.v1.session_service_pb2 import AskRequest, SendRequest

TURNS = 100
POLL_SECONDS = 0.02
CLAIMED_ANEW = (
    "SELECT count(*) FROM turnkeeper.claims WHERE session_id = ANY($1) AND epoch != ALL($2)"
)


async def moves(replicas: Replicas, quick: bool) -> dict[str, float]:
    """The longest of three tries each."""
    owner, other = replicas.first.session, replicas.second.session
    faults: dict[str, Callable[[], object]] = {
        "hand-over on SIGTERM, s": lambda: owner.terminate(wait=False),
        "take-over after SIGKILL, s": owner.kill,
        "take-over after SIGSTOP, s": owner.freeze,
    }
    tries, figures = range(1 if quick else 3), {}
    for name, fault in faults.items():
        seconds = []
        for _ in tries:
            seconds.append(await _time_move(replicas, fault, replicas.second))
            with replicas.rig.on_server_core():
                owner.restart()
        figures[name] = max(seconds)

    def restart() -> None:
        with replicas.rig.on_server_core():
            owner.restart(wait=False)

    other.terminate()
    figures["a lone replica's restart after SIGKILL, s"] = max(
        [await _time_move(replicas, restart, replicas.first) for _ in tries]
    )
    return figures


async def _time_move(replicas: Replicas, fault: Callable[[], object], heir: Turnkeeper) -> float:
    ids, message = [uuid.uuid4().hex for _ in range(TURNS)], UserMessage(text=PACED.message)
    sends = (SendRequest(session_id=id, request_id="m", message=message) for id in ids)
    await asyncio.gather(*(replicas.first.stub.Send(send, wait_for_ready=True) for send in sends))
    sql = "SELECT epoch FROM turnkeeper.claims WHERE session_id = $1"
    old_or_none = [await replicas.database.fetchval(sql, ids[0]), 0]
    await asyncio.sleep(1)

    began = time.monotonic()
    fault()
    while await replicas.database.fetchval(CLAIMED_ANEW, ids, old_or_none) < TURNS:
        await asyncio.sleep(POLL_SECONDS)
    seconds = time.monotonic() - began

    asks = (AskRequest(session_id=id, request_id="m", message=message) for id in ids)
    for answer in await asyncio.gather(*(heir.stub.Ask(ask, wait_for_ready=True) for ask in asks)):
        PACED.check(answer.outcome.ended.text)
    return seconds
