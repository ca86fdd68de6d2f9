import json
import subprocess
import sys

import pytest

from agent_service.tools.mcp.config import servers_in_use
from tests.tools.toolboxes import names, toolboxes_in
from turnkeeper.agent.v1.agent_service_pb2 import RUNNER_AGENT, RUNNER_CLIENT, RUNNER_DELEGATE
from turnkeeper.errors import SetupError
from turnkeeper.settings import load_settings
from turnkeeper.v1.session_pb2 import ToolDefinition

FROM_FILE = 'mcp_servers_file = "mcp.json"\n[agents.default]\nmcp_servers = ["notes"]\n'
DELEGATING = """
[agents.default]
delegates = ["writer", "researcher"]
[agents.writer]
[agents.researcher]
description = "Looks things up."
"""


@pytest.fixture(autouse=True)
def fresh_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("shop", None)


@pytest.mark.parametrize(
    ("tools", "source", "words"),
    [
        (["absent:find"], "", "No module named 'absent'"),
        (["shop:find"], "", "has no attribute 'find'"),
        (["shop.find"], "def find(): ...", "write it as module:function"),
        (["shop:find"], "def find(:", r"SyntaxError.*shop.py, line 1"),
        (["shop:find"], "\nraise KeyError('KEY')", r"KeyError: 'KEY' \(.*shop.py, line 2\)"),
        (["shop:find"], "raise SystemExit('one\\ntwo')", "SystemExit: one"),
        (["shop:find"], "find = 3", "must be a function"),
        (["shop:find"], "def find(a: 'Absent'): ...", "'Absent' is not defined"),
        (["shop:find"], "class A: ...\ndef find(a: A): ...", "shop.A"),
        (["shop:find", "shop:find"], "def find(): ...", "two tools named 'find'"),
    ],
)
def test_a_tool_that_cannot_be_loaded_is_told_in_one_line(tmp_path, tools, source, words):
    (tmp_path / "shop.py").write_text(source)
    with pytest.raises(SetupError, match=f"agents.default.*{words}") as error:
        toolboxes_in(tmp_path, f"[agents.default]\ntools = {json.dumps(tools)}")
    assert "\n" not in str(error.value)


async def test_no_tool_is_on_by_default(tmp_path):
    assert names(await toolboxes_in(tmp_path, "").offer("")) == []


def test_the_heavy_libraries_are_not_loaded_until_they_are_needed():
    program = """
import sys
from agent_service.tools import Toolboxes
from turnkeeper.security import Security
from turnkeeper.settings import Settings
Toolboxes(Settings(), Security())
print(*{"mcp", "PIL", "pypdf", "chardet", "jsonschema"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


async def test_a_client_s_tool_cannot_shadow_a_server_s(tmp_path):
    (tmp_path / "shop.py").write_text("def find(): ...")
    toolboxes = toolboxes_in(tmp_path, '[agents.default]\ntools = ["shop:find"]')
    toolbox = await toolboxes.offer("", [ToolDefinition(name="find")])
    plans = [toolbox.plan(name, "{}") for name in names(toolbox)]
    assert names(toolbox)[0] == "find" != names(toolbox)[1]
    assert [(p.call.name, p.runner) for p in plans] == [
        ("find", RUNNER_AGENT),
        ("find", RUNNER_CLIENT),
    ]


async def test_the_order_of_declaration_does_not_change_the_offer(tmp_path):
    toolboxes = toolboxes_in(tmp_path, "")
    tools = [ToolDefinition(name=name) for name in "abc"]
    offers = [await toolboxes.offer("", order) for order in (tools, tools[::-1])]
    assert offers[0].definitions_json == offers[1].definitions_json


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        ({"agent": "writer", "message": "Write."}, ""),
        ({"agent": "default", "message": "Write."}, '"agent" must be one of: researcher, writer.'),
        ({"agent": ["writer"]}, '"agent" must be one of: researcher, writer.'),
        ({"agent": "writer", "message": " "}, '"message" must be text that is not blank.'),
    ],
)
async def test_ask_agent_reaches_only_the_delegates(tmp_path, given, fault):
    toolboxes = toolboxes_in(tmp_path, DELEGATING)
    toolbox = await toolboxes.offer("default")
    assert toolbox.definitions[0]["description"].endswith("researcher: Looks things up.\n- writer")
    plan = toolbox.plan("ask_agent", json.dumps(given))
    assert (plan.runner, plan.error) == (RUNNER_DELEGATE, fault)
    assert "no tool named" in (await toolboxes.offer("writer")).plan("ask_agent", "{}").error


def servers_from(folder, document, table="", encoding="utf-8"):
    text = document if isinstance(document, str) else json.dumps(document, ensure_ascii=False)
    (folder / "mcp.json").write_text(text, encoding)
    (folder / "turnkeeper.toml").write_text(FROM_FILE + table)
    return servers_in_use(load_settings(folder / "turnkeeper.toml"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_another_program_s_json_file_is_used_as_it_is(tmp_path, encoding):
    notes = {"command": "notes", "args": ["café"], "env": {"PORT": 80}, "timeout": 60000}
    unused = {"type": "ws", "url": "${NOTES_UNSET}"}
    document = {
        "theme": "dark",
        "mcpServers": {"notes": notes | {"autoApprove": ["x"]}, "b": unused},
    }
    [server] = servers_from(tmp_path, document, encoding=encoding).values()
    assert (server.command, server.args, server.env) == ("notes", ["café"], {"PORT": "80"})
    assert (server.timeout, server.auto_approve) == (None, [])


def test_a_table_changes_only_its_own_keys_of_a_json_entry(tmp_path):
    document = {"servers": {"notes": {"command": "notes", "disabled": True}}}
    assert servers_from(tmp_path, document) == {}
    table = '[mcp_servers.notes]\ndisabled = false\napproval = "never"'
    [server] = servers_from(tmp_path, document, table).values()
    assert (server.command, server.approval) == ("notes", "never")


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ("{,}", "mcp.json is not valid JSON.*line 1"),
        ([], 'no "mcpServers"'),
        ({"mcpServers": {}}, "names no server: 'notes'"),
        *(
            ({"mcpServers": {"notes": entry}}, f"MCP server 'notes'.*{words}")
            for entry, words in [
                ("notes", "must be an object"),
                ({}, "either a command or a url"),
                ({"command": "a", "args": "b"}, "args: Input should be a valid list"),
                ({"command": "a", "type": "http"}, "needs a url"),
                ({"url": "127.0.0.1/mcp"}, "must begin with http"),
                ({"command": "${NOTES_UNSET}"}, "NOTES_UNSET, which is not set"),
            ]
        ),
    ],
)
def test_a_faulty_server_entry_is_named_with_its_fault(tmp_path, document, words):
    with pytest.raises(SetupError, match=words):
        servers_from(tmp_path, document)
