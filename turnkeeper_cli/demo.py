"""`demo`: both services on the simulated model, and a chat with them."""

import os
import secrets
import sys
import tempfile
from pathlib import Path

import click

from turnkeeper_cli.serve import both_services
from turnkeeper_cli.service_flags import flag


@click.command()
@flag("--plain", "Chat line by line, not on the whole screen.", is_flag=True)
def demo(plain: bool) -> None:
    """Chat with a simulated model. Needs no key."""
    from turnkeeper.testing import SimulatedModel
    from turnkeeper.testing.demo import DEMO_CONFIG, GREETING, demo_script
    from turnkeeper.testing.service import clean_environment
    from turnkeeper_cli.chat import run_chat

    click.echo("Starting both services on a simulated model ...", err=True)
    token = secrets.token_urlsafe()
    with (
        tempfile.TemporaryDirectory(prefix="turnkeeper-demo-") as folder,
        SimulatedModel(demo_script, record=False) as model,
    ):
        # The user's OTEL_* variables stay, so that the demo can show its traces.
        env = clean_environment() | {k: v for k, v in os.environ.items() if k.startswith("OTEL_")}
        env |= {
            "ANTHROPIC_BASE_URL": model.url,
            "ANTHROPIC_API_KEY": str(model.api_key),
            "TURNKEEPER_CONFIG": str(DEMO_CONFIG),
            "TURNKEEPER_STORE": str(Path(folder, "demo.db")),
            "TURNKEEPER_TOKENS": f"default:{token}",
            "TURNKEEPER_SECRET": secrets.token_urlsafe(),
        }
        with both_services("127.0.0.1:0", "127.0.0.1:0", env) as (session, _):
            server = session.wait_for_address()
            sys.exit(run_chat(server, token=token, plain=plain, greeting=GREETING))
