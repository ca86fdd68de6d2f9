"""One seed's run: a clock, the faults, and the drain at the end."""

import heapq
import itertools
import random
from collections import Counter, deque

from session_service.core import inputs
from session_service.errors import Unavailable
from tests.simulation.clients import SESSIONS, Clients
from tests.simulation.ledger import require
from tests.simulation.model import Model
from tests.simulation.oracle import Oracle
from tests.simulation.session import Session
from tests.simulation.store import MemoryStore
from tests.simulation.tools import AGENTS
from turnkeeper.limits import Limits
from turnkeeper.settings import Settings
from turnkeeper.v1.event_pb2 import END_REASON_COMPLETED

STORM_STEPS = 2000
DRAIN_STEPS = 100_000
# A rejected option, a refusal and refusals further back each cost a turn.
LAST_CALLS = 8


class World:
    def __init__(self, seed):
        self.seed = seed
        self.random = pick = random.Random(seed)
        self.now = 1_800_000_000.0
        self.steps = self.inputs = 0
        # How often each thing has happened, to show what the workload reaches.
        self.seen = Counter()
        self.trace = deque(maxlen=20)
        self.limits = Limits(
            rounds=pick.choice([3, 6, 100]),
            waiting_messages=pick.choice([3, 1000]),
            hops=2,
            model_retries=2,
            client_tool_seconds=pick.choice([0.5, 300]),
            approval_seconds=pick.choice([0.5, 86_400]),
            agent_wait_seconds=pick.choice([1, 600]),
        )
        self.settings = Settings(agents=AGENTS, limits=self.limits)
        self._roughness = pick.choice([0.3, 1, 1, 3])
        self._commands_per_second = pick.choice([5, 15, 40])
        self._agenda, self._order = [], itertools.count()
        self._is_stormy = True
        self.is_last_call = False
        self._service_back_at = self.agent_back_at = 0
        self.store = MemoryStore()
        self.loaded = {}
        # The calls that the agent service holds. Dictionaries keep their order, as sets do not.
        self.links, self.tasks = {}, {}
        self.oracle, self.model, self._clients = Oracle(self), Model(self), Clients(self)

    def run(self):
        try:
            self._storm()
            self.calm_down()
            self.drain()
            self._check_usable()
        except Exception as error:
            error.add_note(f"Seed {self.seed}, step {self.steps}. To see its last inputs, run:")
            error.add_note(f"python -m tests.simulation --seed {self.seed} --steps 1")
            raise
        return self

    def calm_down(self):
        self._is_stormy = False

    def chance(self, odds):
        return self.random.random() < odds

    def fault(self, odds):
        return self._is_stormy and self.random.random() < odds * self._roughness

    def lag(self):
        return self.random.random() * (0.5 if self.fault(0.03) else 0.005)

    def at(self, time, action, *arguments):
        heapq.heappush(self._agenda, (time, next(self._order), action, arguments))

    def after(self, delay, action, *arguments):
        self.at(self.now + delay, action, *arguments)

    def session(self, id):
        if id not in self.loaded:
            if self.now < self._service_back_at:
                raise Unavailable("the session service is down")
            self.loaded[id] = Session(self, id)
            self.loaded[id].resume()
        return self.loaded[id]

    def _step(self):
        time, _, action, arguments = heapq.heappop(self._agenda)
        self.now = max(self.now, time)
        self.steps += 1
        try:  # noqa: SIM105 (suppress is slower)
            action(*arguments)
        except Unavailable:
            pass

    def _storm(self):
        self.after(0, self._act)
        while self.steps < STORM_STEPS:
            self._step()

    def _act(self):
        if not self._is_stormy:
            return
        self.after(self.random.expovariate(self._commands_per_second), self._act)
        if self.fault(0.06):
            faults = [self._crash, self._shut_down, self._kill_agent, self._drain_agent]
            faults += [self._freeze_agent, self._hang_agent, self._jump, self._cool]
            (fault,) = self.random.choices(faults, [3, 1, 4, 1, 2, 0.5, 0.7, 3])
            self.seen[fault.__name__.strip("_").replace("_", " ")] += 1
            fault()
        elif self.chance(0.2):
            self._recover()
        else:
            self._clients.act()

    def _recover(self):
        for id, saved in list(self.store.saved.items()):
            if saved.has_work:
                self.session(id)

    def _crash(self):
        for session in list(self.loaded.values()):
            session.check_reload()
            session.discard()
        self._service_back_at = self.now + self.random.uniform(0, 0.3)

    def _shut_down(self):
        self._service_back_at = self.now + 1
        self.after(1, self._crash)
        for session in list(self.loaded.values()):
            session.after(self.lag(), session.take, inputs.Leave())

    def _kill_agent(self):
        self.agent_back_at = self.now + self.random.choice([0, 0, 0.2, 1.5])
        for held in [*self.links, *self.tasks]:
            held.kill()

    def _drain_agent(self):
        self.agent_back_at = self.now + 0.5
        for link in self.links:
            link.drain()

    def _freeze_agent(self):
        for link in self.links:
            link.freeze()

    def _hang_agent(self):
        for link in list(self.links)[:1]:
            link.hang()

    def _jump(self):
        self.now += self.random.choice([5, 700, 100_000])
        for session in self.loaded.values():
            if session.link is not None:
                session.link.was_held_up = True

    def _cool(self):
        for session in list(self.loaded.values()):
            if not session.journal.has_work(session.state):
                session.check_reload()
                session.discard()
            elif session.link is None:
                session.history = None

    def drain(self):
        """With no more faults and no more clients, all work must end by itself."""
        last_step = self.steps + DRAIN_STEPS
        while self._agenda or any(saved.has_work for saved in self.store.saved.values()):
            require(self.steps < last_step, 6, "the work never ends")
            if self.steps % 50 == 0 or not self._agenda:
                self.after(max(0, self._service_back_at - self.now), self._recover)
            self._step()
            if not self._agenda and all(self._is_attended(id) for id in self.store.saved):
                break
            # A model that goes on calling tools is within its rights, and would keep us here.
            self.is_last_call |= self.steps > STORM_STEPS + 500
        self.oracle.check_drained()

    def _is_attended(self, id):
        return id in self.loaded or not self.store.saved[id].has_work

    def _check_usable(self):
        self.is_last_call = True
        self.now = max(self.now, self._service_back_at, self.agent_back_at)
        for id in SESSIONS:
            for _ in range(LAST_CALLS):
                message_id = self._clients.say(id)
                self.drain()
                ended = self.oracle.accounts[id].outcomes[message_id].turn_ended
                if ended.reason == END_REASON_COMPLETED:
                    break
            require(ended.reason == END_REASON_COMPLETED, 3, f"{id} is unusable: {ended.detail}")
