"""The demo: a script for the simulated model, and the agent and tools that it expects."""

from pathlib import Path

from turnkeeper.testing.demo.script import demo_script
from turnkeeper.testing.demo.words import GREETING

DEMO_CONFIG = Path(__file__).with_name("turnkeeper.toml")

__all__ = ["DEMO_CONFIG", "GREETING", "demo_script"]
