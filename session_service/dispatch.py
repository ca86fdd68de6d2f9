"""Carrying out a committed step's effects on the agent services."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from session_service.core import effects, inputs
from session_service.core.attempts import hear
from session_service.core.state import State, Task
from session_service.core.step import Step
from session_service.feed import Feed
from session_service.history import History
from session_service.home import Home
from session_service.link import Link
from session_service.observer import Observer
from session_service.outbox import Spawn
from session_service.store.interface import Key
from session_service.task_call import run_task
from session_service.tracing import task_traceparent
from turnkeeper.agent.v1.agent_service_pb2 import RunTaskRequest, RunTurnResponse, TurnContext


class Dispatch:
    def __init__(
        self,
        key: Key,
        home: Home,
        state: State,
        feed: Feed,
        observer: Observer,
        spawn: Spawn,
        take: Callable[[inputs.Input], Awaitable[object]],
    ) -> None:
        self._key, self._home, self._state, self._feed = key, home, state, feed
        self._observer, self._spawn, self._take = observer, spawn, take
        self._link: Link | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._history = None if state.exists else History(home.store, key)

    @property
    def history_bytes(self) -> int:
        """What drop_history would free."""
        return self._history.size if self._history and self._link is None else 0

    def drop_history(self) -> None:
        if self._link is None:
            self._history = None

    async def carry_out(self, step: Step) -> None:
        if self._history is not None and step.records:
            await self._history.extend(step.records)
        for effect in step.effects:
            match effect:
                case effects.OpenAttempt():
                    turn = self._state.turn
                    assert turn is not None
                    context = self._context(
                        self._state.turns, turn.hops, self._observer.traceparent
                    )
                    self._link = Link(effect, context, self._take, self._relay)
                    self._spawn(self._link.run(self._home.agents, turn.time))
                case effects.Instruct(run):
                    assert self._link is not None
                    self._link.instruct(self._history or await self._load_history(), run)
                case effects.CloseAttempt():
                    assert self._link is not None
                    self._link.close()
                    self._link = None
                case effects.Notice(detail):
                    self._feed.relay("retrying", detail)
                case effects.StartTask(call_id):
                    running = self._spawn(self._run_task(self._state.tasks[call_id]))
                    self._tasks.add(running)
                    running.add_done_callback(self._tasks.discard)
                case effects.CancelTasks():
                    for running in self._tasks:
                        running.cancel()

    async def _load_history(self) -> History:
        history, state = History(self._home.store, self._key), self._state
        await history.load(max(state.base_seq, state.summarized_through), state.last_seq)
        self._history = history
        return history

    def _relay(self, attempt: int, response: RunTurnResponse) -> None:
        thinking, text = response.thinking_delta, response.text_delta
        is_writing = thinking or text or not response.ByteSize()
        if is_writing and hear(self._state, attempt, time.time()):
            if thinking or text:
                self._observer.see_delta()
            if thinking:
                self._feed.relay("thinking_delta", thinking)
            if text:
                self._feed.relay("text_delta", text)

    async def _run_task(self, task: Task) -> None:
        home = self._home
        context = self._context(task.turn, task.hops, task_traceparent(self._state, task))
        request = RunTaskRequest(context=context, call=task.call)
        seconds = task.plan.timeout_seconds
        result = await run_task(home.agents, request, seconds, home.settings.limits)
        await self._take(inputs.TaskEnded(task.call.call_id, result))

    def _context(self, turn: int, hops: int, traceparent: str) -> TurnContext:
        return TurnContext(
            namespace=self._key.namespace,
            session_id=self._key.session_id,
            turn=turn,
            options=self._state.options,
            hops=hops,
            traceparent=traceparent,
            session_service=self._home.address,
        )
