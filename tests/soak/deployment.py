"""The processes of a soak, and the receiver of its webhooks."""

import asyncio
import base64
import json
import random
import secrets
import shutil
import sys
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

import standardwebhooks
from aiohttp import web
from google.protobuf.json_format import Parse

from turnkeeper.testing import Service
from turnkeeper.v1.event_pb2 import Outcome

SECRET = "whsec_" + base64.b64encode(secrets.token_bytes(24)).decode()
CONFIG = """
[agents.default]
allow_auto = true
tools = ["soak_tools:write", "soak_tools:read", "soak_tools:pay", "soak_tools:build"]
mcp_servers = ["notes"]
delegates = ["helper"]

[agents.helper]
tools = ["soak_tools:write", "soak_tools:read"]

[mcp_servers.notes]
command = {python}
args = ["notes_server.py"]
approval = "never"

[routes.hook]
url = "{hook}"
secret_env = "SOAK_SECRET"

[limits]
dead_peer_seconds = {dead_peer:f}
"""


@dataclass(frozen=True)
class Plan:
    store: str = ""
    replicas: int = 1
    agents: int = 1
    faults: int = 270
    users: int = 6
    dead_peer: float = 10
    seed: int = 0


@dataclass(frozen=True)
class Deployment:
    replicas: list
    agents: list


@asynccontextmanager
async def receive_webhooks(evidence):
    """Gives the URL of a receiver that turns one post in five away, but no webhook twice."""
    turned_away = set()

    async def take(request):
        body = await request.text()
        standardwebhooks.Webhook(SECRET).verify(body, dict(request.headers))
        id = request.headers["webhook-id"]
        if id not in turned_away and random.random() < 0.2:
            turned_away.add(id)
            return web.Response(status=503)
        evidence.webhooks.append((id, Parse(body, Outcome())))
        return web.Response()

    app = web.Application()
    app.router.add_post("/", take)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/"
    finally:
        await runner.cleanup()


@asynccontextmanager
async def deploy(plan, folder, model_url, hook):
    """Leaves the tools' effects, the store and each service's log in the folder."""
    shutil.copytree(Path(__file__).with_name("agent"), folder, dirs_exist_ok=True)
    (folder / "effects").touch()
    config = folder / "turnkeeper.toml"
    python = json.dumps(sys.executable)
    config.write_text(CONFIG.format(python=python, hook=hook, dead_peer=plan.dead_peer))
    with ExitStack() as stack:

        def start(name, service):
            stack.enter_context(closing(service))
            stack.callback(lambda: (folder / f"{name}.log").write_text(service.log))
            return service.start(wait=False)

        # Each agent has a key of its own, by which the model tells them apart.
        agents = [
            start(name, Service.agent(model_url, config=config, env={"ANTHROPIC_API_KEY": name}))
            for name in (f"agent-{number}" for number in range(plan.agents))
        ]
        targets, store = ",".join(agent.address for agent in agents), plan.store or folder / "db"
        env = {"SOAK_SECRET": SECRET}
        replicas = [
            start(f"session-{number}", Service.session(targets, store, config=config, env=env))
            for number in range(plan.replicas)
        ]
        for service in agents + replicas:
            await asyncio.to_thread(service.wait_ready)
        yield Deployment(replicas, agents)
