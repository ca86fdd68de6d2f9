"""One soak, from the first process to the evidence."""

import asyncio
import random
from contextlib import AsyncExitStack, aclosing, suppress
from uuid import uuid4

from tests.soak.audit import LOST, audit
from tests.soak.balancer import Balancer
from tests.soak.deployment import deploy, receive_webhooks
from tests.soak.evidence import Evidence
from tests.soak.faults import Faults
from tests.soak.script import Script
from tests.soak.visit import Visit
from turnkeeper.testing import SimulatedModel

WEBHOOK_SECONDS = 90


async def soak(plan, folder):
    evidence = Evidence()
    script = Script(evidence, plan.seed)
    async with AsyncExitStack() as stack:
        model = stack.enter_context(SimulatedModel(script, thinks=True, api_key=None, record=False))
        hook = await stack.enter_async_context(receive_webhooks(evidence))
        deployment = await stack.enter_async_context(deploy(plan, folder, model.url, hook))
        balancer = Balancer(deployment.replicas, plan.dead_peer)
        await stack.enter_async_context(aclosing(balancer))
        async with asyncio.TaskGroup() as group:
            faults = group.create_task(Faults(plan, deployment, balancer, script, evidence).run())
            for user in range(plan.users):
                pick = random.Random(f"{plan.seed} {user}")
                group.create_task(_visit_until(faults, balancer, evidence, pick))
        with suppress(TimeoutError):
            async with asyncio.timeout(WEBHOOK_SECONDS):
                while any("never posted" in words for words in audit(evidence)[LOST]):
                    await asyncio.sleep(0.5)
        evidence.rejections += [rejection.message for rejection in model.take_rejections()]
        model.check()
    evidence.effects.update((folder / "effects").read_text().split())
    return evidence


async def _visit_until(faults, balancer, evidence, pick):
    source = None
    while not faults.done():
        id = f"soak-{uuid4().hex[:12]}"
        is_left = await Visit(id, balancer, evidence, pick, faults.done).run(source)
        source = id if is_left and pick.random() < 0.2 else None
