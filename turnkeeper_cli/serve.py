"""`serve`: both services, as two child processes."""

import os
import queue
import secrets
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from turnkeeper.errors import SetupError
from turnkeeper.processes import ServiceProcess
from turnkeeper_cli.service_flags import flag, shared_flags, variable_of
from turnkeeper_cli.services import AGENT_ADDRESS, session_flags


@click.command()
@session_flags
@flag(
    "--agent-listen", "Where the agent service listens.", default=AGENT_ADDRESS, metavar="HOST:PORT"
)
@shared_flags
def serve(listen: str, agent_listen: str, **flags: Any) -> None:
    """Run both services on the real API."""
    # Flags travel as variables, since a store's URL may hold a password and `ps` shows arguments.
    env = os.environ | {
        variable_of(name): str(value) for name, value in flags.items() if value is not None
    }
    if not env.get("TURNKEEPER_SECRET") and not flags["secret_file"]:
        env["TURNKEEPER_SECRET"] = secrets.token_urlsafe()

    # Holds the number of each signal received, and None for each service that has ended.
    news: queue.SimpleQueue[int | None] = queue.SimpleQueue()
    with both_services(listen, agent_listen, env, lambda: news.put(None)) as services:
        _on_signals(news.put, signal.SIGINT)
        for service in reversed(services):
            service.relay_output(sys.stderr.write)
        if news.get() is None:
            ended = next(each for each in services if each.process.returncode is not None)
            raise SetupError(ended.last_words())
        # The agent service goes last, because the tools that the drain waits for run in it.
        for service in services:
            service.send_signal(signal.SIGTERM)
            if news.get() is not None:
                return


@contextmanager
def both_services(
    listen: str,
    agent_listen: str,
    env: dict[str, str],
    on_exit: Callable[[], object] = lambda: None,
) -> Iterator[tuple[ServiceProcess, ServiceProcess]]:
    """The session service and the agent service, both listening."""
    # Like Ctrl-C, these then unwind the stack, and so clean up.
    _on_signals(lambda number: sys.exit(128 + number))
    private = ("TURNKEEPER_TOKENS", "TURNKEEPER_STORE")
    agent_env = {name: value for name, value in env.items() if name not in private}
    with ExitStack() as stack:
        agent = ServiceProcess(
            ["agent-service", "--listen", agent_listen], agent_env, None, on_exit
        )
        stack.callback(agent.stop)
        # One after the other, or the first turn would meet a connection that is backing off.
        try:
            address = agent.wait_for_address()
        except SetupError as error:
            raise SetupError(str(error).replace("with --listen", "with --agent-listen")) from None
        arguments = ["session-service", "--listen", listen, "--agent", address]
        session = ServiceProcess(arguments, env, None, on_exit)
        stack.callback(session.stop)
        session.wait_for_address()
        yield session, agent


def _on_signals(handle: Callable[[int], object], *more: signal.Signals) -> None:
    # nohup starts us with SIGHUP ignored, and it must stay so.
    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
    for number in (signal.SIGTERM, *hang_up, *more):
        signal.signal(number, lambda received, _: handle(received))
