import base64
import io

import anthropic
import pytest
from PIL import Image
from pypdf import PdfWriter

from tests.testing.bodies import (
    HAIKU_4_5,
    HI,
    assistant,
    cached,
    call,
    result,
    system,
    text,
    tool,
    user,
)
from turnkeeper.testing import Rejection, Reply, check_request


def encoded(kind, data, media_type):
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {"type": kind, "source": source}


def image(width=1, media_type="image/png", padding=0):
    file = io.BytesIO()
    Image.new("L", (width, 1)).save(file, "PNG")
    return encoded("image", file.getvalue() + bytes(padding), media_type)


def pdf(pages=1, password=None):
    writer, file = PdfWriter(), io.BytesIO()
    for _ in range(pages):
        writer.add_blank_page(10, 10)
    if password:
        writer.encrypt(password)
    writer.write(file)
    return encoded("document", file.getvalue(), "application/pdf")


ASKED = [HI, assistant(call())]
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
NULLABLE = {"type": "object", "properties": {"a": {"type": "string", "nullable": True}}}

BAD_HISTORIES = {
    "call without result": ("ids were found without", [*ASKED, user("Go on")]),
    "call as the last message": ("ids were found without", ASKED),
    "one of two results": (
        "immediately after: b",
        [HI, assistant(call(), call("b")), user(result())],
    ),
    "text before result": ("ids were found without", [*ASKED, user("Look", result())]),
    "text beside an open server call": (
        "only `tool_result` blocks",
        [HI, assistant(SEARCH, call()), user(result(), "And")],
    ),
    "stray result": ("unexpected `tool_use_id`", [user(result())]),
    "late second result": (
        "unexpected `tool_use_id`",
        [*ASKED, user(result()), assistant("Ok"), user(result())],
    ),
    "two results": ("must have a single result", [*ASKED, user(result(), result())]),
    "reused id": ("ids must be unique", [*ASKED, user(result())] * 2),
    "id with a dot": ("should match pattern", [HI, assistant(call("a.b")), user(result("a.b"))]),
    "id ending in a newline": ("should match pattern", [HI, assistant(call("a\n")), HI]),
    "empty text": ("must be non-empty", [user("")]),
    "blank text": ("non-whitespace text", [user(" \n")]),
    "blank string content": ("non-whitespace text", [{"role": "user", "content": " "}]),
    "blank text in a result": ("non-whitespace", [*ASKED, user(result(content=[text(" ")]))]),
    "no messages": ("non-empty content", []),
    "empty user message": ("non-empty content", [user()]),
    "empty earlier reply": ("non-empty content", [HI, assistant(), HI]),
    "empty error": ("cannot be empty if", [*ASKED, user(result(is_error=True))]),
    "image in an error": (
        "must be type `text`",
        [*ASKED, user(result(is_error=True, content=[image()]))],
    ),
    "error with status": (
        "cannot be sent together",
        [*ASKED, user(result(is_error=False, status="running"))],
    ),
    "prefill": ("assistant message prefill", [HI, assistant("Well")]),
    "trailing thinking": (
        "final block in an assistant message",
        [HI, assistant("Hm", {"type": "thinking", "thinking": "", "signature": "x"}), HI],
    ),
    "document from the assistant": ("not permitted in assistant", [HI, assistant(pdf()), HI]),
    "citations from the user": ("citations", [user(text("Hi", citations=[{"type": "x"}]))]),
    "system message first": ("must follow a user message", [system("Be brief"), HI]),
    "system message before a user's": ("must follow a user message", [HI, system("Brief"), HI]),
    "unknown block": ("no type of block", [user({"type": "audio"})]),
    "unknown field": ("unknown field `chars`", [user(text("Hi", chars=2))]),
    "input that is no object": ("Expected `object`", [HI, assistant({**call(), "input": []})]),
    "five breakpoints": ("A maximum of 4", [user(*[cached("a")] * 5)]),
    "1h after 5m": ("must not come after", [user(cached("a"), cached("b", "1h"))]),
    "cached empty text": ("cache_control cannot be set for empty", [user(cached(""))]),
    "damaged image": ("Could not process image", [user(encoded("image", b"no", "image/png"))]),
    "mislabelled image": ("does not match", [user(image(media_type="image/gif"))]),
    "unknown image type": ("media_type", [user(image(media_type="image/tiff"))]),
    "image past 8000 px": ("8000 pixels", [user(image(8001))]),
    "image past 2000 px among 21": (
        "many-image requests",
        [user(image(2001)), assistant(call()), user(result(content=[image()] * 20))],
    ),
    "601 images": ("too many images", [user(*[image()] * 601)]),
    "damaged PDF": ("PDF specified", [user(encoded("document", b"%PDF-1", "application/pdf"))]),
    "PDF with a password": ("PDF specified", [user(pdf(password="open sesame"))]),
    "602 pages": ("600 PDF pages", [user(*[pdf(43)] * 14)]),
}

BAD_PARAMETERS = {
    "temperature": ("temperature", {"temperature": 0.5}),
    "top_p": ("top_p", {"top_p": 0.5}),
    "top_k": ("top_k", {"top_k": 5}),
    "max_tokens": ("maximum allowed", {"max_tokens": 128_001}),
    "blank system prompt": ("non-whitespace text", {"system": " "}),
    "tool name with a dot": ("should match pattern", {"tools": [tool("a.b")]}),
    "long tool name": ("should match pattern", {"tools": [tool("a" * 129)]}),
    "repeated tool name": ("names must be unique", {"tools": [tool(), tool()]}),
    "schema of an array": ("should be 'object'", {"tools": [tool(schema={"type": "array"})]}),
    "anyOf at the root": (
        "at the top level",
        {"tools": [tool(schema={"type": "object", "anyOf": []})]},
    ),
    "nullable in a strict tool": ("'nullable'", {"tools": [tool(schema=NULLABLE, strict=True)]}),
    "nullable in an output format": (
        "'nullable'",
        {"output_config": {"format": {"type": "json_schema", "schema": NULLABLE}}},
    ),
    "forced tool": ("not supported for this model", {"tool_choice": {"type": "any"}}),
    "thinking off on 5.6": ("not supported", {"thinking": {"type": "disabled"}}),
    "thinking budget on 5.6": ("not supported", {"thinking": {"type": "enabled"}}),
    "adaptive on 4.5": ("not supported", {"thinking": {"type": "adaptive"}, "model": HAIKU_4_5}),
    "small thinking budget": (
        "at least 1024",
        {"thinking": {"type": "enabled", "budget_tokens": 9}, "model": HAIKU_4_5},
    ),
    "unknown effort": ("effort", {"output_config": {"effort": "heroic"}}),
}

GOOD_HISTORIES = {
    "two user messages in a row": [HI, HI],
    "results spread over two messages": [
        HI,
        assistant(call(), call("b")),
        user(result("b")),
        user(result()),
    ],
    "result without content": [*ASKED, user(result())],
    "steer after the results": [*ASKED, user(result(), "Be brief")],
    "later result of an async call": [
        *ASKED,
        user(result(status="running")),
        assistant("Waiting"),
        user(result(content="3")),
    ],
    "system message last": [HI, system("Be brief")],
    "system message before a reply": [HI, system("Be"), system("brief"), assistant("Ok"), HI],
    "empty final reply": [HI, assistant()],
    "four breakpoints": [user(cached("a", "1h"), *[cached("b")] * 3)],
    "twenty large images": [user(*[image(8000)] * 20)],
    "PDF in a result": [*ASKED, user(result(content=[pdf()]))],
}


@pytest.mark.parametrize(("words", "messages"), BAD_HISTORIES.values(), ids=BAD_HISTORIES)
def test_a_bad_history_is_rejected(rejected, words, messages):
    assert words in rejected(*messages)


@pytest.mark.parametrize(("words", "fields"), BAD_PARAMETERS.values(), ids=BAD_PARAMETERS)
def test_a_bad_parameter_is_rejected(rejected, words, fields):
    assert words in rejected(HI, **fields)


@pytest.mark.parametrize("messages", GOOD_HISTORIES.values(), ids=GOOD_HISTORIES)
def test_an_unusual_but_valid_history_is_accepted(create, messages):
    assert create(*messages).stop_reason == "end_turn"


def test_a_loose_tool_may_have_keywords_that_a_strict_one_may_not(create):
    assert create(HI, tools=[tool(schema=NULLABLE)]).stop_reason == "end_turn"


def test_older_models_have_rules_of_their_own(create, rejected):
    assert create(HI, assistant("Well"), model=HAIKU_4_5).content
    assert "trailing whitespace" in rejected(HI, assistant("Well "), model=HAIKU_4_5)
    assert "too many images" in rejected(user(*[image()] * 101), model=HAIKU_4_5)
    assert "not supported" in rejected(HI, system("Be brief"), model="claude-sonnet-5")


def test_the_top_level_breakpoint_counts_and_must_agree_with_the_last_block(rejected):
    automatic = {"type": "ephemeral"}
    assert "Found 5" in rejected(user(*[cached("a")] * 4, "b"), cache_control=automatic)
    assert "differs" in rejected(user(cached("a", "1h")), cache_control=automatic)


def test_only_a_paused_reply_may_be_sent_back_last(simulated_model, create, rejected):
    simulated_model.add(Reply("Searching", stop_reason="pause_turn"), "Found")
    paused = create(HI)
    assert create(HI, assistant(*paused.content)).content[0].text == "Found"
    assert "prefill" in rejected(HI, assistant("Something else"))


def test_a_prompt_past_the_window_is_rejected(simulated_model, sdk, create, rejected):
    simulated_model.context_window = 100
    assert sdk.models.retrieve("claude-sonnet-5-6").max_input_tokens == 100
    assert create(user("x" * 396)).usage.input_tokens == 100
    assert rejected(user("x" * 400)) == "prompt is too long: 101 tokens > 100 maximum"
    counted = sdk.messages.count_tokens(model="claude-sonnet-5-6", messages=[user("x" * 400)])
    assert counted.input_tokens == 101


def test_an_image_past_10_mb_of_base64_is_rejected(rejected):
    assert "exceeds 10 MB" in rejected(user(image(padding=7_900_000)))


def test_a_large_request_an_unknown_model_and_a_wrong_key_get_their_statuses(
    simulated_model, sdk, create
):
    with pytest.raises(anthropic.APIStatusError):
        create(user("x" * 32_000_000))
    with pytest.raises(anthropic.NotFoundError, match="claude-nonesuch"):
        create(HI, model="claude-nonesuch")
    with pytest.raises(anthropic.AuthenticationError):
        sdk.with_options(api_key="wrong").messages.create(model="m", max_tokens=1, messages=[HI])
    assert [r.status for r in simulated_model.take_rejections()] == [413, 404, 401]
    assert simulated_model.requests == []


def test_the_rules_work_without_a_server_up_to_100_000_messages():
    body = {"model": "claude-sonnet-5-6", "max_tokens": 1, "messages": [HI] * 100_000}
    assert check_request(body).tokens == 100_000
    with pytest.raises(Rejection, match="100000"):
        check_request({**body, "messages": [HI] * 100_001})
