"""Starts the agent service, and drains it on a signal."""

import contextlib
from pathlib import Path

from agent_service.attempt import Shared
from agent_service.model.api import ModelApi
from agent_service.servicer import SERVICE, Servicer
from agent_service.tools import Toolboxes
from turnkeeper.security import Security
from turnkeeper.serving import Listener, run_service
from turnkeeper.settings import load_settings

# After draining, the time that last responses get to leave.
_STOP_SECONDS = 0.5


def run(listen: str, config: Path | None, security: Security) -> None:
    run_service("turnkeeper-agent", _serve(listen, config, security))


async def _serve(listen: str, config: Path | None, security: Security) -> None:
    settings = load_settings(config)
    toolboxes = Toolboxes(settings, security)
    model = await ModelApi.from_environment(settings.limits)
    async with contextlib.aclosing(model):
        listener = Listener(listen, security, settings.limits, guarded=bool(security.secret))
        async with toolboxes:
            servicer = Servicer(Shared(settings, model, toolboxes), security)
            servicer.add_to(listener.server)
            await listener.start([SERVICE])
            try:
                await listener.until_signal()
                await servicer.drain()
            finally:
                await listener.stop(_STOP_SECONDS)
