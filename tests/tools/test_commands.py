import asyncio
import sys

import pytest

from tests.tools.waiting import gone, pid_in
from turnkeeper.tools import CommandResult, run_command

WRITER = "echo $$ > pid; while :; do echo line; sleep 0.1; done"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's subreapers")
SCRIPTS = {
    "background writer": f"sh -c '{WRITER}' &",
    "ignores TERM": f"trap '' TERM; sh -c '{WRITER}' &",
    "leaves the process group": pytest.param(f"(setsid sh -c '{WRITER}' &) ;", marks=linux_only),
    "does both": pytest.param(f"trap '' TERM; setsid sh -c '{WRITER}' &", marks=linux_only),
}


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
async def test_cancelling_a_command_ends_its_grandchildren(script, tmp_path):
    call = asyncio.create_task(run_command("sh", "-c", f"{script} sleep 100", cwd=tmp_path))
    writer = await pid_in(tmp_path / "pid")
    assert not gone(writer)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert gone(writer)


async def test_a_cancelled_command_gets_term_first(tmp_path):
    script = "trap 'echo bye > note; exit' TERM; echo $$ > pid; sleep 100 & wait"
    call = asyncio.create_task(run_command("sh", "-c", script, cwd=tmp_path))
    await pid_in(tmp_path / "pid")
    call.cancel()
    await asyncio.wait([call])
    assert (tmp_path / "note").read_text() == "bye\n"


async def test_a_process_that_holds_the_pipe_ends_with_its_command():
    result = await run_command("sh", "-c", "sleep 100 & echo $!")
    assert result.status == 0
    assert gone(int(result.output))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["sh", "-c", "echo out; echo err >&2; exit 3"], CommandResult(3, "out\nerr\n")),
        (["cat"], CommandResult(0, "")),
        (["echo", "$HOME; `id`"], CommandResult(0, "$HOME; `id`\n")),
        (["sh", "-c", "yes | head -n 1"], CommandResult(0, "y\n")),
        (["sh", "-c", "kill -9 $$"], CommandResult(137, "")),
        (["./absent"], CommandResult(127, "cannot run './absent': No such file or directory\n")),
    ],
)
async def test_a_command_gives_its_status_and_output(command, expected):
    assert await run_command(*command) == expected


async def test_a_flood_of_output_keeps_only_its_ends():
    result = await run_command("sh", "-c", "echo first; head -c 50000000 /dev/zero; echo last")
    assert len(result.output) < 100_000
    assert (result.output[:5], result.output[-5:]) == ("first", "last\n")
    assert "49,910,011 bytes cut" in result.output


async def test_a_command_does_not_get_the_service_s_keys(monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "TURNKEEPER_SECRET", "OTHER"):
        monkeypatch.setenv(name, name)
    script = "echo $ANTHROPIC_API_KEY $TURNKEEPER_SECRET $OTHER $GIVEN"
    assert (await run_command("sh", "-c", script, env={"GIVEN": "1"})).output == "OTHER 1\n"
