import asyncio
import base64
import json
import os
import signal

import pytest

from tests.tools.samples import halves, saved
from tests.tools.toolboxes import STDIO_SERVER, names, run, text_from, with_server
from tests.tools.waiting import gone, pid_in, until
from turnkeeper.testing import check_request
from turnkeeper.v1.event_pb2 import TOOL_STATUS_ERROR, TOOL_STATUS_TIMED_OUT


async def test_every_page_is_offered_under_names_and_schemas_that_the_api_takes(tmp_path, caplog):
    async with with_server(tmp_path, STDIO_SERVER, name="my.notes") as toolboxes:
        toolbox = await toolboxes.offer("")
        request = {"model": "claude-sonnet-5-6", "max_tokens": 1, "tools": toolbox.definitions}
        check_request({**request, "messages": [{"role": "user", "content": "Hi"}]})
        assert len(names(toolbox)) == 12
        assert "my_notes__broken" in caplog.text
        alike = [name for name in names(toolbox) if name.startswith("my_notes__files_read")]
        assert [await text_from(toolbox, name) for name in alike] == ["files_read", "files.read"]
        either = toolbox.definitions[names(toolbox).index("my_notes__either")]
        assert '"anyOf"' in either["description"]
        assert await toolboxes.offer("") is toolbox


async def test_what_a_server_prints_becomes_log_lines_under_its_name(tmp_path, caplog):
    async with with_server(tmp_path, STDIO_SERVER):
        await until(lambda: "notes: Started with key hunter2." in caplog.messages)


@pytest.mark.parametrize(
    ("keys", "need_approval", "idempotent"),
    [
        ("", ["put", "grow"], []),
        ('approval = "never"', [], []),
        ('approval = "always"', ["pid", "put", "grow"], []),
        ('auto_approve = ["put"]\ntrust_idempotent = true', ["grow"], ["pid", "put"]),
    ],
)
async def test_a_server_s_marks_count_only_as_far_as_configured(
    tmp_path, keys, need_approval, idempotent
):
    only = 'tools = ["pid", "put", "grow"]\n'
    async with with_server(tmp_path, STDIO_SERVER + only + keys) as toolboxes:
        toolbox = await toolboxes.offer("")
    assert names(toolbox) == ["notes__grow", "notes__pid", "notes__put"]
    plans = {name: toolbox.plan(f"notes__{name}", "{}") for name in ("pid", "put", "grow")}
    assert [name for name, plan in plans.items() if plan.needs_approval] == need_approval
    assert [name for name, plan in plans.items() if plan.idempotent] == idempotent
    assert [name for name, plan in plans.items() if plan.read_only] == ["pid"]


async def test_every_kind_of_result_becomes_something_the_model_can_take(tmp_path):
    png = saved(halves((8, 8)), "PNG")
    content = [
        {"type": "text", "text": "Here."},
        {"type": "image", "mimeType": "image/jpeg", "data": base64.b64encode(png).decode()},
        {"type": "image", "mimeType": "image/png", "data": "A"},
        {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"},
        {"type": "resource_link", "uri": "notes://1", "name": "one"},
        {"type": "resource", "resource": {"uri": "notes://2", "text": "two"}},
        {"type": "resource", "resource": {"uri": "notes://3", "blob": "dGhyZWU="}},
    ]
    async with with_server(tmp_path, STDIO_SERVER) as toolboxes:
        toolbox = await toolboxes.offer("")
        output = (await run(toolbox, "notes__echo", content=content)).output
        assert [(a.media_type, a.data) for a in output.attachments] == [
            ("image/png", png),
            ("text/plain", b"three"),
        ]
        for words in ("Here.", "not valid base64", "audio", "notes://1: one", "notes://2]\ntwo"):
            assert words in output.text
        structured = {"content": [], "structuredContent": {"n": 1}}
        assert await text_from(toolbox, "notes__echo", **structured) == '{"n": 1}'
        silent = await run(toolbox, "notes__echo", content=[], isError=True)
        assert silent.status == TOOL_STATUS_ERROR
        assert silent.output.text == "The tool failed without saying why."
        assert (await run(toolbox, "notes__echo", content="nonsense")).output.is_error


async def test_a_server_that_exits_mid_call_gives_an_error_and_is_started_again(tmp_path):
    async with with_server(tmp_path, STDIO_SERVER) as toolboxes:
        toolbox = await toolboxes.offer("")
        pids = set()
        for _ in range(3):
            pids.add(await text_from(toolbox, "notes__pid"))
            result = await run(toolbox, "notes__die")
            assert result.status == TOOL_STATUS_ERROR
            assert "may have had effects" in result.output.text
        assert len(pids) == 3
        assert await toolboxes.offer("") is toolbox


async def test_a_server_that_dies_while_idle_is_started_again_unasked(tmp_path):
    async with with_server(tmp_path, STDIO_SERVER) as toolboxes:
        toolbox = await toolboxes.offer("")
        first = await pid_in(tmp_path / "pid")
        (tmp_path / "pid").unlink()
        os.kill(first, signal.SIGKILL)
        second = await pid_in(tmp_path / "pid")
        assert await text_from(toolbox, "notes__pid") == str(second)


async def test_cancelling_a_call_tells_the_server_and_spares_its_other_users(tmp_path):
    async with with_server(tmp_path, STDIO_SERVER) as toolboxes:
        toolbox = await toolboxes.offer("")
        call = asyncio.create_task(run(toolbox, "notes__hang"))
        pid = await pid_in(tmp_path / "hanging")
        call.cancel()
        await until((tmp_path / "cancelled").exists)
        answers = await asyncio.gather(*(text_from(toolbox, "notes__pid") for _ in range(100)))
        assert set(answers) == {str(pid)}


async def test_a_frozen_server_times_the_call_out_and_is_replaced(tmp_path):
    async with with_server(tmp_path, f"{STDIO_SERVER}timeout = 1\nconnect_timeout = 2") as boxes:
        toolbox = await boxes.offer("")
        frozen = int(await text_from(toolbox, "notes__pid"))
        (tmp_path / "pid").unlink()
        assert (await run(toolbox, "notes__freeze")).status == TOOL_STATUS_TIMED_OUT
        fresh = await pid_in(tmp_path / "pid")
        assert gone(frozen)
        assert await text_from(toolbox, "notes__pid") == str(fresh)


async def test_a_server_too_busy_to_list_its_tools_keeps_its_call(tmp_path):
    async with with_server(tmp_path, f"{STDIO_SERVER}connect_timeout = 2") as toolboxes:
        assert await text_from(await toolboxes.offer(""), "notes__grow", busy_seconds=2.5) == "grow"


async def test_a_server_that_never_starts_changes_no_session_s_tools(tmp_path):
    async with with_server(tmp_path, STDIO_SERVER) as toolboxes:
        before = await toolboxes.offer("")
    (tmp_path / "mute").touch()
    async with with_server(tmp_path, f"{STDIO_SERVER}connect_timeout = 2") as toolboxes:
        assert names(await toolboxes.offer("")) == []
        assert gone(await pid_in(tmp_path / "pid"))
        toolbox = await toolboxes.offer("", [], before.definitions)
        assert toolbox.definitions_json == before.definitions_json
        assert toolbox.plan("notes__pid", "{}").needs_approval
        (tmp_path / "mute").unlink()
        assert await text_from(toolbox, "notes__pid")


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('command = "no-such-program"', "command 'no-such-program' was not found"),
        ('command = "true"\ncwd = "absent"', "does not exist"),
        ('command = "true"', "has exited"),
    ],
)
async def test_a_server_that_cannot_start_is_explained_in_the_log_and_the_result(
    tmp_path, caplog, table, words
):
    remembered = [{"name": "notes__pid", "input_schema": {"type": "object"}}]
    async with with_server(tmp_path, table) as toolboxes:
        result = await run(await toolboxes.offer("", [], remembered), "notes__pid")
    assert words in result.output.text
    assert "was not run" in result.output.text
    assert caplog.text.count(words) == 1


async def test_a_changed_list_is_offered_from_the_next_turn(tmp_path):
    async with with_server(tmp_path, STDIO_SERVER) as toolboxes:
        before = await toolboxes.offer("")
        await text_from(before, "notes__grow")
        async with asyncio.timeout(60):
            while (after := await toolboxes.offer("")) is before:
                await text_from(before, "notes__pid")
        assert set(names(after)) - set(names(before)) == {"notes__grown"}


async def test_closing_ends_the_server_and_what_it_started(tmp_path):
    async with with_server(tmp_path, STDIO_SERVER) as toolboxes:
        toolbox = await toolboxes.offer("")
        pids = [int(await text_from(toolbox, f"notes__{name}")) for name in ("pid", "spawn")]
        assert not any(map(gone, pids))
    assert all(map(gone, pids))


async def test_a_server_gets_its_own_variables_and_not_the_service_s(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    monkeypatch.setenv("NOTES_TOKEN", "token")
    env = 'env = { TOKEN = "${NOTES_TOKEN}", DIR = "${NOTES_UNSET:-/data}" }'
    async with with_server(tmp_path, STDIO_SERVER + env) as toolboxes:
        await toolboxes.offer("")
    seen = json.loads((tmp_path / "environment").read_text())
    assert (seen["TOKEN"], seen["DIR"]) == ("token", "/data")
    assert "ANTHROPIC_API_KEY" not in seen
