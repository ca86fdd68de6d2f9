import pytest

from tests.telemetry.jaeger import PROGRAM, traced_refund


@pytest.mark.skipif(not PROGRAM, reason="needs jaeger-all-in-one, which conda-forge has")
def test_jaeger_shows_a_turn_as_one_tree_of_both_services():
    with traced_refund() as (_, trace):
        spans = {span["spanID"]: span for span in trace["spans"]}

    def path(span):
        above = [path(spans[reference["spanID"]]) for reference in span["references"]]
        return " > ".join([*above, span["operationName"]])

    turn, chat = "admit send > invoke_agent default", "chat claude-sonnet-5-6"
    assert {path(span) for span in spans.values()} >= {
        f"{turn} > {chat}",
        f"{turn} > execute_tool find_order > SELECT orders",
        f"{turn} > execute_tool ask_agent > invoke_agent researcher > {chat}",
        f"{turn} > wait_for_approval refund",
        f"{turn} > background_task export_ledger > invoke_agent default > {chat}",
    }
    assert sum(not span["references"] for span in spans.values()) == 1
    services = {process["serviceName"] for process in trace["processes"].values()}
    assert services == {"turnkeeper-session", "turnkeeper-agent"}
    failed = [span for span in spans.values() if "error" in {tag["key"] for tag in span["tags"]}]
    assert [span["operationName"] for span in failed] == [chat]
