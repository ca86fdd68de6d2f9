import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks import report
from benchmarks.comparison import ratio
from benchmarks.measures.run import Figure
from benchmarks.rig import ROOT
from benchmarks.workloads import BRIEF, CHAT, WrongReply, stamp


@pytest.mark.parametrize("order", [(0, 1), (0, 2), (0, 2, 1), (0, 1, 1, 2), ()])
def test_a_lost_doubled_or_misplaced_paced_delta_fails_the_run(order):
    BRIEF.check(b"".join(map(stamp, (0, 1, 2))).decode())
    with pytest.raises(WrongReply):
        BRIEF.check(b"".join(map(stamp, order)).decode())


def test_a_lost_unpaced_delta_fails_the_run():
    with pytest.raises(WrongReply):
        CHAT.check(CHAT.text.replace("w100 ", ""))


def test_ratios_are_against_whichever_peer_is_better_at_that_measure():
    results = {
        "turnkeeper": {"chat": Figure(100), "cpu": Figure(10), "interrupt": Figure(4)},
        "agno": {"chat": Figure(20), "cpu": Figure(40), "interrupt": Figure(16)},
        "pydantic-ai": {"chat": Figure(25), "cpu": Figure(50)},
    }
    assert [ratio(results, name) for name in ("chat", "cpu", "interrupt")] == [4, 0.25, 0.25]
    assert ratio(results, "tool") is None
    assert "| 4 | 16 | none | 0.25x |" in report.table(results)
    assert "0.25x" in ElementTree.fromstring(report.chart(results)).itertext()


@pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two cores"
)
def test_the_benchmark_drives_turnkeeper_and_writes_its_results(tmp_path):
    flags = ["-s", "turnkeeper", "-m", "tool", "-m", "interrupt", "--quick", "--out", tmp_path]
    subprocess.run([sys.executable, "-m", "benchmarks", *flags], cwd=ROOT, check=True)
    figures = json.loads((tmp_path / "results.json").read_text())["figures"]["turnkeeper"]
    assert figures["tool"]["details"]["turns"] >= 128
    assert figures["interrupt"]["details"]["samples"] == 16
