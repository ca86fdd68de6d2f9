"""A log in memory, and the real decisions run against the simulated model's rules."""

import io
import json

from PIL import Image
from pypdf import PdfWriter

from agent_service.decisions import Decider
from agent_service.history.prompt import build_prompt
from agent_service.history.render import render
from agent_service.history.view import view_of
from agent_service.model.faults import api_fault
from agent_service.model.stream_parser import Completion
from turnkeeper.agent.v1.agent_service_pb2 import CallPlan, Entry
from turnkeeper.limits import Limits
from turnkeeper.settings import Agent
from turnkeeper.testing import Rejection, check_request, sign_reply
from turnkeeper.v1.event_pb2 import TOOL_STATUS_ERROR, TOOL_STATUS_OK
from turnkeeper.v1.message_pb2 import Attachment, ToolCall
from turnkeeper.v1.session_pb2 import SessionOptions

ADD = {"name": "add", "description": "Adds.", "input_schema": {"type": "object"}}


def text(words):
    return {"type": "text", "text": words}


def thinking(words=""):
    return {"type": "thinking", "thinking": words}


def call(call_id="toolu_1", name="add", input_json='{"a": 1}'):
    return {"type": "tool_use", "id": call_id, "name": name, "input": input_json}


def error(message, status=400, **fields):
    return api_fault(status, {"error": {"message": message, **fields}})


def png():
    data = io.BytesIO()
    Image.new("RGB", (1, 1)).save(data, "PNG")
    return Attachment(media_type="image/png", name="dot.png", data=data.getvalue())


def pdf(pages):
    data, writer = io.BytesIO(), PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(10, 10)
    writer.write(data)
    return Attachment(media_type="application/pdf", name="paper.pdf", data=data.getvalue())


def blocks_of(body, kind=None):
    return [
        (message["role"], block)
        for message in body["messages"]
        for block in message["content"]
        if kind in (None, block["type"])
    ]


def extends(later, earlier):
    before = blocks_of(earlier)
    return blocks_of(later)[: len(before)] == before


class Conversation:
    def __init__(self, context_window=None):
        self.entries = []
        self.options = SessionOptions()
        self.tools = [ADD]
        self.context_window = context_window
        self.requests = []
        self.rejections = []
        self.open_calls = []
        self._decider = None

    def append(self, **fields):
        seq = len(self.entries) + 1
        self.entries.append(Entry(seq=seq, place=seq, **fields))
        return seq

    def say(self, words, origin=None, **fields):
        self._decider = None
        return self.append(message={"message": {"text": words, **fields}, "origin": origin})

    def interrupt(self, words):
        self.append(reply={"text": words, "partial": True})

    def finish_calls(self, words="2", failed=False, attachments=()):
        output = {"text": words, "is_error": failed, "attachments": attachments}
        status = TOOL_STATUS_ERROR if failed else TOOL_STATUS_OK
        while self.open_calls:
            self.append(
                result={"call_id": self.open_calls.pop(), "status": status, "output": output}
            )

    @property
    def prompt(self):
        return build_prompt(Agent(), self.options, self.tools, json.dumps(self.tools).encode())

    def rendered(self):
        """The next request, which must be valid."""
        body = json.loads(render(view_of(self.entries), self.prompt).body)
        check_request(body)
        return body

    def answer(self, *blocks, stop=None, objection=None):
        """Make requests until one gives a reply or an end. `objection(body)` may give a Fault."""
        self._decider = self._decider or Decider(self.prompt, self.options, _plan, Limits())
        for _ in range(60):
            request = self._decider.next_request(self.entries)
            body = json.loads(request.body)
            self.requests.append(body)
            outcome = (objection and objection(body)) or self._rejection_of(body)
            if outcome is None and request.is_summary:
                outcome = Completion([text("The gist.")], "end_turn")
            response = self._decider.decide(outcome or _completion(body, blocks, stop)).response
            self._commit(response)
            if response.HasField("reply") or response.HasField("end"):
                return response
        raise AssertionError("the requests never end")

    @property
    def edits(self):
        return [entry.edit for entry in self.entries if entry.HasField("edit")]

    def _rejection_of(self, body):
        try:
            check_request(body, context_window=self.context_window)
        except Rejection as rejection:
            self.rejections.append(rejection.message)
            return error(rejection.message, rejection.status)
        return None

    def _commit(self, response):
        if response.HasField("edit"):
            self.append(edit=response.edit.edited, opaque=response.edit.opaque)
        if response.HasField("reply"):
            message = response.reply.message
            for number, plan in enumerate(response.reply.calls):
                message.tool_calls.append(plan.call)
                message.tool_calls[-1].call_id = f"call-{len(self.entries)}-{number}"
                self.open_calls.append(message.tool_calls[-1].call_id)
            self.append(reply=message, opaque=response.reply.opaque)


def _plan(name, input_json):
    return CallPlan(call=ToolCall(name=name, input_json=input_json))


def _completion(body, blocks, stop):
    signed = sign_reply(body, [_with_parsed_input(block) for block in blocks])
    blocks = [s if s["type"] == "thinking" else b for s, b in zip(signed, blocks, strict=True)]
    has_calls = any(block["type"] == "tool_use" for block in blocks)
    return Completion(blocks, stop or ("tool_use" if has_calls else "end_turn"))


def _with_parsed_input(block):
    try:
        return block | {"input": json.loads(block["input"])}
    except (KeyError, ValueError):
        return block
