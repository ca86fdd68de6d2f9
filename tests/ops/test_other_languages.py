"""The example clients, once `make examples` has built them, and the docs' grpcurl lines."""

import re

import pytest

from tests.docs.snippets import Snippet, snippet
from tests.ops.commands import ROOT, program
from turnkeeper import BlockingClient
from turnkeeper.testing import Call, Reply, Stall
from turnkeeper.v1.session_pb2 import SESSION_STATE_STOPPED

TOKEN = "example-token"
# What each build leaves, and the command that runs it.
EXAMPLES = {
    "go": ("example", "./example"),
    "typescript": ("dist/main.js", "node dist/main.js"),
    "java": ("target/classes/Main.class", "java -cp 'target/classes:target/dependency/*' Main"),
}


@pytest.fixture(scope="module")
def turnkeeper_env():
    return {"TURNKEEPER_TOKENS": f"default:{TOKEN}", "TURNKEEPER_SECRET": "example-secret"}


@pytest.fixture(params=EXAMPLES)
def example(request):
    folder, (product, command) = ROOT / "examples" / request.param, EXAMPLES[request.param]
    if not (folder / product).exists():
        pytest.skip(f"the {request.param} example is not built: run make examples")
    return folder, command


def test_an_example_sends_queues_interrupts_resumes_answers_a_tool_and_stops(
    example, turnkeeper_pair
):
    (folder, command), model = example, turnkeeper_pair.model
    model.add(Reply("Once upon", Stall()), Call("local_time"), "It is late.")

    output = Snippet("", "sh", command).run(turnkeeper_pair.address, folder, TURNKEEPER_TOKEN=TOKEN)

    first, resuming, second, stopped = output.splitlines()
    assert re.fullmatch(r'turn 1 \w*INTERRUPTED: "Once upon"', first)
    assert re.fullmatch(r"resuming after [1-9]\d*", resuming)
    assert re.fullmatch(r'turn 2 \w*COMPLETED: "It is late."', second)
    assert "What time is it here?" in model.requests[1].last_text
    assert re.fullmatch(r"\d\d:\d\d", model.requests[2].tool_results[0].text)
    with BlockingClient(turnkeeper_pair.address, token=TOKEN) as client:
        assert client.session(stopped.removeprefix("stopped ")).state == SESSION_STATE_STOPPED


def test_the_documented_grpcurl_lines_work_through_reflection(turnkeeper_pair, tmp_path):
    program("grpcurl")
    lines = snippet("docs/other-languages.md", "sh", "grpcurl")

    output = lines.run(turnkeeper_pair.address, tmp_path, TURNKEEPER_TOKEN=TOKEN)

    for words in ("rpc Converse", '"SERVING"', "Simulated reply to: Hello", "session_stopped"):
        assert words in output
