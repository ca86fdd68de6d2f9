"""Agno's AgentOS on SQLite, in the working folder."""

from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.anthropic import Claude
from agno.os import AgentOS
from serving import MODEL, add, serve

agent = Agent(
    id="bench",
    model=Claude(id=MODEL),
    db=SqliteDb(db_file="agno.db"),
    tools=[add],
    add_history_to_context=True,
    num_history_runs=1000,
    telemetry=False,
)
app = AgentOS(agents=[agent], telemetry=False).get_app()


@app.post("/fork/{session_id}")
async def fork(session_id: str) -> str:
    return agent.fork_session(source_session_id=session_id)


serve(app)
