"""The README, the API page and the architecture page, run as a reader would."""

import re
import subprocess
import sys

import grpc
import grpc_testing
import pytest
from markdown_it import MarkdownIt

from tests.docs.snippets import ROOT, snippet, snippets
from turnkeeper import BlockingClient
from turnkeeper.agent.v1 import agent_service_pb2 as agent_api
from turnkeeper.testing import Service
from turnkeeper.testing.service import claim_port

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_readme_s_python_runs(turnkeeper_pair, tmp_path):
    printed = [
        each.run(turnkeeper_pair.address, tmp_path) for each in snippets("README.md", "python")
    ]
    assert "list the totals" in printed[-1]


def test_the_api_page_s_turn_prints_what_the_page_shows(turnkeeper_pair, tmp_path):
    heading = "A turn on the bare stubs"
    printed = snippet("docs/api.md", "python", heading).run(turnkeeper_pair.address, tmp_path)
    assert (
        list(dict.fromkeys(printed.split())) == snippet("docs/api.md", "text", heading).code.split()
    )


def test_the_architecture_page_s_agent_service_holds_a_conversation(tmp_path):
    code = snippet("docs/architecture.md", "python", "Writing an agent service").code
    with claim_port() as claim:
        address = f"127.0.0.1:{claim.getsockname()[1]}"
        agent = subprocess.Popen([sys.executable, "-c", code.replace("127.0.0.1:7452", address)])
        try:
            with (
                Service.session(address, tmp_path / "store.db") as session,
                BlockingClient(session.address) as client,
            ):
                assert [client.ask("s", text).ended.text for text in ("a", "b")] == ["a", "b"]
        finally:
            agent.kill()
            agent.wait()


def test_the_architecture_page_s_agent_service_answers_as_its_table_says():
    # grpc_testing cannot run async handlers, so this is the one servicer that it can test.
    code = snippet("docs/architecture.md", "python", "Writing an agent service").code
    exec(code.partition("\nserver = ")[0], names := {})
    service = agent_api.DESCRIPTOR.services_by_name["AgentService"]
    server = grpc_testing.server_from_dictionary(
        {service: names["Echo"]()}, grpc_testing.strict_real_time()
    )
    call = server.invoke_stream_stream(service.methods_by_name["RunTurn"], (), timeout=60)

    call.send_request(agent_api.RunTurnRequest(entries=[{"message": {"message": {"text": "Hi"}}}]))
    call.send_request(agent_api.RunTurnRequest(roll_call=True))
    assert call.take_response() == agent_api.RunTurnResponse(ready=True)
    call.send_request(agent_api.RunTurnRequest(go_ahead=True))
    response = call.take_response()
    assert (response.reply.message.text, response.HasField("end")) == ("Hi", True)
    call.requests_closed()
    assert call.termination()[1] == grpc.StatusCode.OK


def anchors_of(page):
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    titles = [
        tokens[i + 1].content for i, token in enumerate(tokens) if token.type == "heading_open"
    ]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_the_page(page):
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text(encoding="utf-8")
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
