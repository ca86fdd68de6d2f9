"""The far end of a session's calls: an agent that makes the real decisions, behind a slow wire."""

from agent_service.decisions import Decider
from agent_service.history.prompt import build_prompt
from session_service.core import inputs
from tests.simulation.ledger import require
from tests.simulation.tools import toolbox_for
from turnkeeper.agent.v1.agent_service_pb2 import RunTurnRequest, RunTurnResponse
from turnkeeper.v1 import event_pb2
from turnkeeper.v1.event_pb2 import ToolFinished
from turnkeeper.v1.message_pb2 import ToolOutput
from turnkeeper.v1.session_pb2 import SessionOptions

STATUSES = [event_pb2.TOOL_STATUS_OK] * 6 + [
    event_pb2.TOOL_STATUS_ERROR,
    event_pb2.TOOL_STATUS_TIMED_OUT,
]


def result_of(world, call):
    output = ToolOutput(text=world.model.words() if world.chance(0.9) else "")
    return ToolFinished(call_id=call.call_id, status=world.random.choice(STATUSES), output=output)


class Link:
    """One RunTurn stream. Each direction keeps its order, and either may be slow."""

    def __init__(self, session, opening):
        self._session, self._world, self._opening = session, session.world, opening
        self._options = SessionOptions.FromString(session.state.options.SerializeToString())
        self._entries = []
        self._decider = None
        self._sent_place = self._down_time = self._up_time = 0
        self._works = True
        self._closed = False
        # The session service has been told that the stream is over.
        self.is_over = False
        self.turn = session.state.turns
        self.was_held_up = False
        session.after(opening.delay + self._world.lag(), self._connect)

    def instruct(self, history, run):
        shown = self._world.oracle.instructed(self._session.id, self.turn, run)
        # Taken from the history only when the wire has room, as the real link does.
        self._down(self._obey, history.chunks_after(self._sent_place), list(run), shown)
        self._sent_place = history.last_place

    def close(self):
        self._closed = True
        self._down(self._stop)

    def kill(self):
        self._stop()
        self._up(self._end, inputs.Broken)

    def freeze(self):
        """The session service gives the agent up, and yet it goes on and is heard."""
        self._session.after(self._world.lag(), self._end, inputs.Broken)

    def hang(self):
        self.was_held_up = True
        self._stop()

    def drain(self):
        self._send(RunTurnResponse(draining=True))

    def _connect(self):
        world = self._world
        if self._closed:
            return
        if world.now < world.agent_back_at:
            if not self._opening.roll_call and world.chance(0.3):
                # A full agent takes the connection before it refuses the call.
                self._works = False
                self._up(self._session.take, inputs.Ready(self._opening.number))
            self._up(self._end, inputs.Missed)
            return
        world.links[self] = None
        if self._opening.roll_call:
            self._send(RunTurnResponse(ready=True))
        else:
            self._session.take(inputs.Ready(self._opening.number))

    def _stop(self):
        self._works = False
        self._world.links.pop(self, None)

    def _end(self, kind):
        self.is_over = True
        self._session.take(kind(self._opening.number, "a simulated fault"))

    def _down(self, action, *arguments):
        world = self._world
        self._down_time = max(self._down_time, world.now + world.lag())
        world.at(self._down_time, action, *arguments)

    def _up(self, action, *arguments):
        world = self._world
        self._up_time = max(self._up_time, world.now + world.lag())
        world.at(self._up_time, self._session.if_alive, action, arguments)

    def _send(self, response):
        if self._works:
            self._up(self._hear, response)

    def _hear(self, response):
        session, is_late = self._session, self._closed
        before = session.feed.last_seq, len(session.feed.preview)
        if response.text_delta:
            session.relay(self._opening.number, response.text_delta)
        else:
            session.take(inputs.Report(self._opening.number, response))
        if is_late:
            self._world.seen["late report"] += 1
            after = session.feed.last_seq, len(session.feed.preview)
            require(before == after, 1, "an old attempt is listened to")

    def _obey(self, chunks, run, shown):
        world = self._world
        if not self._works:
            return
        for chunk in chunks:
            entries = RunTurnRequest.FromString(chunk).entries
            world.oracle.check_entries(self._entries[-1:], entries)
            self._entries += entries
        for call in run:
            world.oracle.ran(call)
            finished = RunTurnResponse(results=[result_of(world, call)])
            world.after(world.random.expovariate(10), self._send, finished)
        if not run:
            self._ask_model(shown)

    def _ask_model(self, shown):
        world, options = self._world, self._options
        if self._decider is None:
            toolbox = toolbox_for(world.settings, options)
            agent = world.settings.agents[options.agent or "default"]
            prompt = build_prompt(agent, options, toolbox.definitions, toolbox.definitions_json)
            self._decider = Decider(
                prompt, options, toolbox.plan, world.limits, world.random.random
            )
        request = self._decider.next_request(self._entries)
        delta, outcome = world.model.answer(request, shown)
        if delta and not request.is_summary:
            self._send(RunTurnResponse(text_delta=delta))
        decision = self._decider.decide(outcome)
        seconds = world.random.expovariate(20)
        world.after(seconds, self._send, decision.response)
        if decision.wait:
            world.after(seconds + decision.wait, self._send, RunTurnResponse(ready=True))


class Task:
    """One RunTask call."""

    def __init__(self, session, call):
        self._session, self._world, self._call = session, session.world, call
        self.is_over = False
        session.after(self._world.lag(), self._begin)

    def close(self):
        # A result that is already on its way may still come.
        self.is_over |= self._world.chance(0.7)
        self._world.tasks.pop(self, None)

    def kill(self):
        self._session.after(self._world.lag(), self._end, None)

    def _begin(self):
        world = self._world
        if not self.is_over:
            world.oracle.ran(self._call)
            world.tasks[self] = None
            result = result_of(world, self._call)
            self._session.after(world.random.expovariate(3), self._end, result)

    def _end(self, result):
        self._world.tasks.pop(self, None)
        if not self.is_over:
            self.is_over = True
            self._world.seen["task lost"] += result is None
            self._session.take(inputs.TaskEnded(self._call.call_id, result))
