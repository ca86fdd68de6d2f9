"""What PostgreSQL and forwarding cost."""

import asyncio
import statistics

import asyncpg
import psutil

from benchmarks.measures import latency, paced, throughput
from benchmarks.measures.run import AT_ONCE, TURNS_PER_SESSION, Run
from benchmarks.rig import CpuMeter, Rig
from benchmarks.scale.replicas import Replicas
from benchmarks.systems.turnkeeper import start_turnkeeper
from benchmarks.workloads import CHAT
from turnkeeper.testing.postgres import Postgres

Figures = dict[str, float]

ROUNDS = 3
FIRST_TOKEN_SESSIONS = 50
PACED_STREAMS = 100
COUNTERS = """
    SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
        (pg_current_wal_insert_lsn() - '0/0')::bigint,
        (SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
         WHERE relnamespace = 'turnkeeper'::regnamespace AND relkind = 'r')
"""


async def turns_per_second(rig: Rig, server: Postgres, quick: bool) -> Figures:
    """The two stores take turns, so that a change in the machine's load meets both."""
    async with (
        start_turnkeeper(rig) as sqlite,
        start_turnkeeper(rig, store=server.new_database()) as postgres,
    ):
        rounds = [
            [(await throughput.chat(Run(rig, each, quick))).value for each in (sqlite, postgres)]
            for _ in range(1 if quick else ROUNDS)
        ]
    on_sqlite, on_postgres = map(statistics.median, zip(*rounds, strict=True))
    return {
        "turns per second, SQLite": on_sqlite,
        "turns per second, PostgreSQL": on_postgres,
        "PostgreSQL over SQLite": on_postgres / on_sqlite,
    }


async def per_turn(replicas: Replicas, server: Postgres, at_once: int, sessions: int) -> Figures:
    run = Run(replicas.rig, replicas.first)
    async with run.sessions([""] * sessions, CHAT) as conversations:
        waiting = iter(conversations)

        async def work() -> None:
            for conversation in waiting:
                for _ in range(TURNS_PER_SESSION):
                    await conversation.turn(CHAT)

        before = await _counters(replicas.database)
        postgres = CpuMeter(child.pid for child in psutil.Process(server.pid).children())
        await asyncio.gather(*(work() for _ in range(at_once)))
        cpu_seconds, after = postgres.seconds(), await _counters(replicas.database)
    turns = sessions * TURNS_PER_SESSION
    commits, wal, stored = ((new - old) / turns for old, new in zip(before, after, strict=True))
    return {
        f"commits per turn, {at_once} at once": commits,
        f"bytes of WAL per turn, {at_once} at once": wal,
        f"bytes stored per turn, {at_once} at once": stored,
        f"PostgreSQL's CPU ms per turn, {at_once} at once": 1000 * cpu_seconds / turns,
    }


async def first_token(replicas: Replicas, quick: bool) -> Figures:
    direct: list[float] = []
    forwarded: list[float] = []
    for _ in range(AT_ONCE // 4 if quick else FIRST_TOKEN_SESSIONS):
        for system, samples in ((replicas.first, direct), (replicas.second, forwarded)):
            conversation = await system.open(await replicas.second.begin_at_owner())
            samples += [
                1000 * await latency.time_first_token(conversation)
                for _ in range(TURNS_PER_SESSION)
            ]
            await conversation.close()
    return {
        "first token at the owner, p50 ms": statistics.median(direct),
        "forwarding adds, p50 ms": statistics.median(forwarded) - statistics.median(direct),
    }


async def paced_cpu(replicas: Replicas, quick: bool) -> Figures:
    streams = AT_ONCE if quick else PACED_STREAMS
    direct = await paced.trial(Run(replicas.rig, replicas.first), streams)
    forwarded = await paced.trial(Run(replicas.rig, replicas.second), streams)
    return {
        "services' CPU ms per paced turn": direct.cpu_ms_per_turn,
        "services' CPU ms per paced turn, forwarded": forwarded.cpu_ms_per_turn,
    }


async def _counters(database: asyncpg.Connection) -> list[int]:
    (row,) = await database.fetch(COUNTERS)
    return list(row)
