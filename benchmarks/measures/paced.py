"""Streams that get a delta every 20 ms: what one costs, and how many a core holds."""

import asyncio
import statistics
import time
from dataclasses import asdict, dataclass

from benchmarks.measures.run import AT_ONCE, Figure, Run
from benchmarks.systems.system import Conversation, Pieces
from benchmarks.workloads import PACED, lags

MAX_P99_LAG_MS = 100
MIN_DELIVERED = 0.95
TURNS = 2


@dataclass
class Trial:
    streams: int
    # Of the deltas that so many unbroken streams would bring in the window.
    delivered: float
    p50_lag_ms: float
    p99_lag_ms: float
    cpu_ms_per_turn: float
    server_load: float
    driver_load: float

    @property
    def held(self) -> bool:
        return self.p99_lag_ms <= MAX_P99_LAG_MS and self.delivered >= MIN_DELIVERED


async def cpu(run: Run) -> Figure:
    result = await trial(run, AT_ONCE)
    return Figure(result.cpu_ms_per_turn, asdict(result))


async def streams(run: Run) -> Figure:
    """Start from what the CPU per turn allows, find a count on either side, and bisect."""
    cost = run.figures.get("cpu") or await cpu(run)
    count = max(1, round(1000 * PACED.seconds / cost.value))
    precision = 0.25 if run.quick else 0.08
    trials: list[Trial] = []
    best: Trial | None = None
    low, high = 0, 0
    while not high or high - low > max(1, precision * low):
        trials.append(result := await trial(run, count))
        if result.held:
            best, low = result, count
        else:
            high = count
        if not high:
            count = max(low + 1, round(low * min(2, max(1.3, 1 / result.server_load))))
        else:
            count = (low + high) // 2 if low else int(high * 0.75)
    return Figure(low, {**(asdict(best) if best else {}), "trials": list(map(asdict, trials))})


async def trial(run: Run, count: int) -> Trial:
    """The streams start evenly over one turn's length; the window is the turn's length after."""
    async with run.sessions([""] * count) as conversations:
        whole_run, _ = run.meters()
        opens = time.monotonic() + PACED.seconds
        talking = asyncio.gather(
            *(
                _talk(conversation, PACED.seconds * index / count)
                for index, conversation in enumerate(conversations)
            )
        )
        await asyncio.sleep(PACED.seconds)
        server, driver = run.meters()
        await asyncio.sleep(PACED.seconds)
        loads = server.share(), driver.share()
        heard = await talking
        cpu_ms = 1000 * whole_run.seconds() / (count * TURNS)
    delays = [
        1000 * lag
        for pieces in heard
        for received, text in pieces
        if opens <= received < opens + PACED.seconds
        for lag in lags(text, received)
    ]
    # With nothing delivered, the lag is at least the window.
    cuts = statistics.quantiles(delays if delays[1:] else [1000 * PACED.seconds] * 2, n=100)
    return Trial(count, len(delays) / (count * PACED.deltas), cuts[49], cuts[98], cpu_ms, *loads)


async def _talk(conversation: Conversation, delay: float) -> Pieces:
    await asyncio.sleep(delay)
    return [piece for _ in range(TURNS) for piece in await conversation.turn(PACED)]
