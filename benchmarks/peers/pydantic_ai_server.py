"""pydantic-ai behind FastAPI, with history in a dict."""

import json
import uuid

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from pydantic_ai import Agent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from serving import MODEL, add, serve

agent = Agent(f"anthropic:{MODEL}", tools=[add])
histories = {}
app = FastAPI()


class Turn(BaseModel):
    session_id: str
    message: str


def text_of(event):
    if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
        return event.delta.content_delta
    if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
        return event.part.content
    return ""


async def run(turn):
    async with agent.iter(turn.message, message_history=histories.get(turn.session_id)) as steps:
        async for node in steps:
            if Agent.is_model_request_node(node):
                async with node.stream(steps.ctx) as events:
                    async for event in events:
                        if text := text_of(event):
                            yield f"event: RunContent\ndata: {json.dumps({'content': text})}\n\n"
    histories[turn.session_id] = steps.result.all_messages()
    yield "event: RunCompleted\ndata: {}\n\n"


@app.post("/runs")
async def runs(turn: Turn):
    return StreamingResponse(run(turn), media_type="text/event-stream")


@app.post("/fork/{session_id}")
async def fork(session_id: str) -> str:
    copy = uuid.uuid4().hex
    histories[copy] = list(histories[session_id])
    return copy


serve(app)
