import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(example):
    return subprocess.check_output([sys.executable, EXAMPLES / example / "run.py"], text=True)


def test_the_coordinator_answers_from_both_specialists():
    output = output_of("coordinator")
    assert "Answer: 12 in stock; 3 days to Lisbon\n" in output
    assert "ran the agent stock." in output
    assert "ran the agent shipping." in output


def test_the_build_bot_runs_real_commands_and_stop_leaves_none_behind():
    output = output_of("build_bot")
    assert "package exited with status 0: packed 3 files" in output
    assert output.endswith("Watcher running: True\nWatcher running after Stop: False\n")
