"""Kills and freezes services at random, and times how soon a turn that they held goes on."""

import asyncio
import random
import time
from uuid import uuid4

from tests.soak.script import Probe
from turnkeeper.v1 import session_service_pb2 as api

KILL, SHORT_FREEZE, LONG_FREEZE = "kill", "short freeze", "long freeze"
# Dealt in this order, so that a short run has each. Victims and instants are random.
DECK = [KILL, SHORT_FREEZE, KILL, LONG_FREEZE, *[KILL] * 6]
PATIENCE_SECONDS = 45


class Faults:
    def __init__(self, plan, deployment, balancer, script, evidence):
        self._plan, self._balancer, self._script, self._evidence = plan, balancer, script, evidence
        self._replicas, self._agents = deployment.replicas, deployment.agents
        self._random = random.Random(plan.seed)

    async def run(self):
        for number in range(self._plan.faults):
            kind, services = DECK[number % len(DECK)], self._replicas + self._agents
            victims = self._random.sample(services, 2 if self._random.random() < 0.1 else 1)
            probe = await self._hold_a_turn(victims[0])
            await asyncio.sleep(self._random.uniform(0.2, 1.2))
            struck_at = time.monotonic()
            await asyncio.to_thread(self._strike, kind, victims)
            back_at = time.monotonic()
            for victim in victims:
                self._evidence.faults[f"{kind}, {self._role(victim)}"] += 1
            # Two services that are frozen together may never miss each other.
            if kind == KILL or (kind == LONG_FREEZE and len(victims) == 1):
                await self._time_resuming(probe, kind, victims, struck_at, back_at)
            probe.gate.release()
            await self._await_outcome(probe)
            if number % 25 == 24:
                print(f"{number + 1} of {self._plan.faults} faults", flush=True)

    def _role(self, service):
        return "agent service" if service in self._agents else "session service"

    async def _hold_a_turn(self, victim):
        key = victim.env.get("ANTHROPIC_API_KEY", "")
        # A new session belongs to the replica that takes its first call.
        stub = None if key else self._balancer.stubs[self._replicas.index(victim)]
        while True:
            id = f"probe-{uuid4().hex}"
            probe = self._script.probes[id] = Probe(id, key)
            request = api.SendRequest(session_id=id, request_id=id, message={"text": id})
            await self._balancer.call(request, stub)
            if await probe.is_held:
                return probe

    async def _await_outcome(self, probe):
        id = probe.text
        request = api.AskRequest(session_id=id, request_id=id, message={"text": id})
        try:
            await asyncio.wait_for(self._balancer.call(request), PATIENCE_SECONDS)
        except TimeoutError:
            self._evidence.stuck.append(f"{id} did not end")

    def _strike(self, kind, victims):
        if kind == KILL:
            for victim in victims:
                victim.restart(wait=False)
            for victim in victims:
                victim.wait_ready()
            return
        share = self._random.uniform(0.02, 0.2) if kind == SHORT_FREEZE else 1.3
        for victim in victims:
            victim.freeze()
        time.sleep(share * self._plan.dead_peer)
        for victim in victims:
            victim.thaw()

    async def _time_resuming(self, probe, kind, victims, struck_at, back_at):
        name = f"{kind}, {self._role(victims[0])}"
        try:
            resumed_at = await probe.resumed.within(PATIENCE_SECONDS)
        except TimeoutError:
            self._evidence.stuck.append(f"{probe.text} did not resume after a {name}")
            return
        # A probe that a busy machine moved before the fault says nothing of the fault.
        if len(victims) > 1 or resumed_at < struck_at:
            return
        peers = self._agents if victims[0] in self._agents else self._replicas
        if len(peers) > 1:
            self._evidence.resumes[f"{name}, from the fault"].append(resumed_at - struck_at)
        else:
            self._evidence.resumes[f"{name}, from its return"].append(max(0, resumed_at - back_at))
