"""A coordinator asks two specialists in parallel, each in a session of its own.

python examples/coordinator/run.py      on the simulated model
turnkeeper serve --config examples/coordinator/turnkeeper.toml      on the real API
"""

from pathlib import Path

from turnkeeper import BlockingClient
from turnkeeper.testing import Call, Pair, Reply, Request, SimulatedModel


def act(request: Request) -> Call | Reply | str:
    """Stands in for the model in all three roles."""
    if request.tool_results:
        return "; ".join(result.text for result in request.tool_results)
    if "count_stock" in request.tool_names:
        return Call("count_stock", {"item": "kettle"})
    if "delivery_days" in request.tool_names:
        return Call("delivery_days", {"city": "Lisbon"})
    return Reply(
        Call("ask_agent", {"agent": "stock", "message": "Do we have a kettle?"}),
        Call("ask_agent", {"agent": "shipping", "message": "How long to Lisbon?"}),
    )


def main() -> None:
    config = Path(__file__).resolve().with_name("turnkeeper.toml")
    with (
        SimulatedModel(act) as model,
        Pair(model, config=config) as pair,
        BlockingClient(pair.address) as client,
    ):
        for event in client.stream("delivery", "Can you get a kettle to Lisbon this week?"):
            if event.HasField("tool_waiting"):
                print("Asked:", event.tool_waiting.call.input_json)
            elif event.HasField("turn_ended"):
                print("Answer:", event.turn_ended.text)
        for session in client.sessions():
            if session.parent_session_id:
                print(f"Child session {session.session_id} ran the agent {session.agent}.")


if __name__ == "__main__":
    main()
