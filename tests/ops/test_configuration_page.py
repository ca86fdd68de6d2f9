"""docs/configuration.md leaves nothing out, and gives the true defaults."""

import re

import click
import pytest

from tests.ops.commands import ROOT
from turnkeeper.limits import Limits
from turnkeeper.settings import Agent, McpServer, Route, Settings
from turnkeeper_cli.main import COMMANDS, main

PAGE = (ROOT / "docs/configuration.md").read_text()
UNITS = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20}


def rows_under(heading):
    """Each table row's cells, by the name in its first."""
    section = PAGE.partition(f"# {heading}\n")[2].partition("\n#")[0]
    rows = [
        line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| `")
    ]
    return {cells[0].strip("`"): cells for cells in rows}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_has_a_variable_and_both_are_in_one_row(name):
    for option in main.get_command(click.Context(main), name).params:
        if isinstance(option, click.Option):
            flag = max(option.opts, key=len)
            assert f"| `{flag}` | `{option.envvar}` |" in PAGE


def test_every_variable_that_the_code_names_is_there():
    packages = ("turnkeeper", "turnkeeper_cli", "session_service", "agent_service")
    source = "".join(path.read_text() for name in packages for path in (ROOT / name).rglob("*.py"))
    named = set(re.findall(r"\b(?:TURNKEEPER|ANTHROPIC|OTEL)_[A-Z_]*[A-Z]\b", source))
    assert {name for name in named if f"`{name}`" not in PAGE} == set()


@pytest.mark.parametrize(
    ("heading", "table"),
    [
        ("turnkeeper.toml", Settings),
        ("`[agents.NAME]`", Agent),
        ("`[mcp_servers.NAME]`", McpServer),
        ("`[routes.NAME]`", Route),
        ("`[limits]`", Limits),
    ],
)
def test_each_table_lists_exactly_its_keys(heading, table):
    assert rows_under(heading).keys() == table.model_fields.keys()


def test_the_limits_defaults_are_the_real_ones():
    documented = {}
    for name, (_, default, _) in rows_under("`[limits]`").items():
        number, _, unit = default.replace(",", "").partition(" ")
        documented[name] = float(number) * UNITS[unit]
    assert documented == Limits().model_dump()
