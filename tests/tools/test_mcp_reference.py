"""Against the MCP project's reference servers, named in an mcpServers JSON file."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest

from tests.tools.samples import portrait_photo
from tests.tools.toolboxes import names, run, text_from, toolboxes_in
from turnkeeper.testing import check_request
from turnkeeper.v1.event_pb2 import TOOL_STATUS_TIMED_OUT

PROGRAMS = Path(__file__).parent / "reference_servers" / "node_modules" / ".bin"

pytestmark = pytest.mark.skipif(
    not (PROGRAMS.exists() and shutil.which("node")),
    reason="needs Node.js and the MCP reference servers: run `make mcp-servers`",
)


def reference(folder, name, args, table=""):
    servers = {name: {"command": str(PROGRAMS / f"mcp-server-{name}"), "args": args}}
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    config = f'mcp_servers_file = "mcp.json"\n[agents.default]\nmcp_servers = ["{name}"]\n'
    return toolboxes_in(folder, f"{config}[mcp_servers.{name}]\n{table}")


def check_offer(toolbox, caplog):
    assert all("MCP task" in line for line in caplog.messages if "left out" in line)
    request = {"model": "claude-sonnet-5-6", "max_tokens": 1, "tools": toolbox.definitions}
    check_request({**request, "messages": [{"role": "user", "content": "Hi"}]})


async def test_the_everything_server(tmp_path, caplog):
    async with reference(tmp_path, "everything", ["stdio"], "timeout = 2") as toolboxes:
        toolbox = await toolboxes.offer("")
        check_offer(toolbox, caplog)
        assert "everything__simulate-research-query" not in names(toolbox)
        slow = run(toolbox, "everything__trigger-long-running-operation", duration=3, steps=1)
        slow = asyncio.create_task(slow)

        assert "héllo" in await text_from(toolbox, "everything__echo", message="héllo")
        assert " 5" in await text_from(toolbox, "everything__get-sum", a=2, b=3)
        assert (await run(toolbox, "everything__get-sum", a="two")).output.is_error
        [image] = (await run(toolbox, "everything__get-tiny-image")).output.attachments
        assert image.media_type == "image/png"
        links = await text_from(toolbox, "everything__get-resource-links", count=2)
        assert links.count("[Resource ") == 2
        weather = await text_from(toolbox, "everything__get-structured-content", location="Chicago")
        assert "temperature" in json.loads(weather)

        assert (await slow).status == TOOL_STATUS_TIMED_OUT
        assert "again" in await text_from(toolbox, "everything__echo", message="again")


async def test_the_filesystem_server(tmp_path, caplog):
    shared = (tmp_path / "shared").resolve()
    shared.mkdir()
    (shared / "photo.jpg").write_bytes(portrait_photo((2400, 1200)))
    async with reference(tmp_path, "filesystem", [str(shared)]) as toolboxes:
        toolbox = await toolboxes.offer("")
        check_offer(toolbox, caplog)
        guarded = {name for name in names(toolbox) if toolbox.plan(name, "{}").needs_approval}
        writers = ("write_file", "edit_file", "create_directory", "move_file")
        assert guarded == {f"filesystem__{name}" for name in writers}

        note = str(shared / "note.txt")
        assert (await run(toolbox, "filesystem__read_text_file", path=note)).output.is_error
        await text_from(toolbox, "filesystem__write_file", path=note, content="Grüße")
        assert await text_from(toolbox, "filesystem__read_text_file", path=note) == "Grüße"
        result = await run(toolbox, "filesystem__read_media_file", path=str(shared / "photo.jpg"))
        assert [a.media_type for a in result.output.attachments] == ["image/jpeg"]
