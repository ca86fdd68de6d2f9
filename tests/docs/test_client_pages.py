import json

import pytest

from tests.docs.snippets import snippet, snippets
from turnkeeper.testing import Call

PRINTED = {
    "Ask": "Where is order 7?",
    "Stream": "Tell me a story.",
    "Queue, steer and interrupt": "Just list the totals.",
    "Client tools": "The tool said 3",
    "Approvals": "The tool said order 7 refunded",
    "Watch and resume": "turn_ended",
    "Errors": "refused: ",
}


def repeat_result(request):
    return f"The tool said {request.tool_results[0].text}"


@pytest.mark.parametrize(
    "block", snippets("docs/python-client.md", "python"), ids=lambda block: block.heading
)
def test_python_client_page(block, shop, tmp_path):
    shop.model.on("kettles", Call("shelf_count", {"product": "kettle"}), repeat_result)
    shop.model.on("Refund", Call("refund", {"order": 7}), repeat_result)
    assert PRINTED[block.heading] in block.run(shop.address, tmp_path)


def test_command_line_page(shop, tmp_path):
    def run(heading):
        return snippet("docs/command-line.md", "sh", heading).run(shop.address, tmp_path)

    assert "Simulated reply to: And order 8?" in run("Chat in a pipe")

    *replies, outcome = run("Ask").splitlines()
    assert "7, kettle, shipped" in "".join(replies)
    assert json.loads(outcome)["ended"]["reason"] == "END_REASON_COMPLETED"

    printed = run("Sessions")
    for words in ("idle", "user       Write a greeting.", "\nsecond-draft\n", "started turn 2"):
        assert words in printed
    assert printed.endswith("deleted\n")

    run("Starter files and protos")
    assert (tmp_path / "my-agent/turnkeeper.toml").exists()
    assert (tmp_path / "my-protos/turnkeeper/v1/session_service.proto").exists()
