"""A bot runs real commands in the background. Stop ends them and all that they started.

python examples/build_bot/run.py      on the simulated model
turnkeeper serve --config examples/build_bot/turnkeeper.toml      on the real API
"""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from turnkeeper import BlockingClient
from turnkeeper.testing import Call, Pair, Request, SimulatedModel


def act(request: Request) -> Call | str:
    """Stands in for the model."""
    if "exited with status" in request.last_text:
        return f"Finished. {request.last_text.strip()}"
    if request.tool_results:
        return "Started. I will report back."
    return Call("run_job", {"job": "watch" if "watch" in request.last_text else "package"})


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 30
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.05)


def is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def main() -> None:
    config = Path(__file__).resolve().with_name("turnkeeper.toml")
    with (
        tempfile.TemporaryDirectory() as build_dir,
        SimulatedModel(act) as model,
        Pair(model, config=config, env={"BUILD_DIR": build_dir}) as pair,
        BlockingClient(pair.address) as client,
    ):
        client.send("build", "Please package the project.")
        # The job's result comes by itself, and wakes the session if it is idle by then.
        for event in client.watch("build", after_seq=0):
            if event.HasField("turn_ended"):
                print("Bot:", event.turn_ended.text)
                if event.turn_ended.text.startswith("Finished"):
                    break

        print("Bot:", client.ask("build", "Now watch for changes.").ended.text)
        pid_file = Path(build_dir, "watcher.pid")
        wait_until(lambda: pid_file.exists() and pid_file.read_text())
        watcher = int(pid_file.read_text())
        print("Watcher running:", is_running(watcher))

        client.stop("build")
        wait_until(lambda: not is_running(watcher))
        print("Watcher running after Stop:", is_running(watcher))


if __name__ == "__main__":
    main()
