"""What users attach and tools return, all the way to the model."""

import base64
import json
import random
from io import BytesIO

import pytest
from PIL import Image

from tests.tools.samples import pdf, png_claiming, portrait_photo, saved
from turnkeeper import Attachment
from turnkeeper.client import Invalid, NotFound
from turnkeeper.testing import Call, Reply

FILES = {
    "photo.jpg": portrait_photo,
    "report.pdf": pdf,
    "notes.csv": lambda: "name\nZoë\n".encode("utf-16"),
}


def sources(value):
    """Every image and document in a request, inside tool results too."""
    if isinstance(value, dict):
        if "source" in value:
            yield value["source"]
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from sources(item)


def check_all_arrived(request):
    found = {source["media_type"]: source["data"] for source in sources(request.messages)}
    assert Image.open(BytesIO(base64.b64decode(found["image/jpeg"]))).size == (1500, 2000)
    assert base64.b64decode(found["application/pdf"]) == pdf()
    assert "name\\nZoë" in json.dumps(request.messages, ensure_ascii=False)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, make in FILES.items():
        (folder / name).write_bytes(make())
    return [folder / name for name in FILES]


async def test_a_user_s_photo_pdf_and_text_file_reach_the_model(client, model, session_id, paths):
    await client.ask(session_id, "", attachments=paths)
    check_all_arrived(model.requests[0])


async def test_a_tool_s_photo_pdf_and_text_file_reach_the_model(client, model, session_id, paths):
    model.add(Reply(*(Call("read", {"path": str(path)}) for path in paths)))
    await client.ask(session_id, "Read them.")
    check_all_arrived(model.requests[1])


async def test_a_user_s_bad_file_is_refused_and_nothing_is_stored(client, session_id):
    bomb = Attachment(name="bomb.png", data=png_claiming(50_000, 50_000))
    with pytest.raises(Invalid, match=r"'bomb\.png' has too many pixels"):
        await client.ask(session_id, "Look.", attachments=[bomb])
    with pytest.raises(NotFound):
        await client.session(session_id)


async def test_no_output_of_a_tool_spoils_this_turn_or_the_next(
    client, model, session_id, tmp_path
):
    (tmp_path / "cut.jpg").write_bytes(portrait_photo((64, 64))[:400])
    calls = [Call("odd", {"kind": kind}) for kind in ("blank", "surrogate", "huge", "exit")]
    calls += [
        Call("read", {"path": str(tmp_path / "cut.jpg")}),
        Call("odd", {}),
        Call("absent", {}),
    ]
    model.add(Reply(*calls), "Done.", "Again.")
    assert (await client.ask(session_id, "Go.")).ended.text == "Done."
    assert (await client.ask(session_id, "Go on.")).ended.text == "Again."

    blank, surrogate, huge, exited, cut, invalid, absent = model.requests[1].tool_results
    assert blank.text == "The tool gave no output."
    assert surrogate.text == '{"\ufffd": "\ufffd"}'
    assert len(huge.text) <= 100_000
    assert "characters cut" in huge.text
    assert "'cut.jpg' is a damaged" in cut.text
    for result, words in ((exited, "SystemExit"), (invalid, "kind"), (absent, "no tool named")):
        assert result.is_error
        assert words in result.text


async def test_a_client_s_tool_with_an_mcp_tool_s_name_is_still_the_client_s(
    client, model, session_id
):
    def notes__pid():
        return "from the client"

    def call_both(request):
        return Reply(*(Call(name, {}) for name in request.tool_names if "pid" in name))

    model.add(call_both, "Done.")
    await client.ask(session_id, "Go.", agent="with_mcp", tools=[notes__pid])
    servers, clients = model.requests[1].tool_results
    assert (servers.name, servers.text.isdecimal()) == ("notes__pid", True)
    assert clients.text == "from the client"


async def test_a_history_large_enough_to_be_rendered_in_a_thread_arrives_whole(
    client, model, session_id
):
    model.add("Seen.")
    noise = Image.frombytes("RGB", (640, 640), random.Random(1).randbytes(640 * 640 * 3))
    data = saved(noise, "PNG")
    await client.ask(session_id, "Look.", attachments=[Attachment(data=data)])
    [image] = model.requests[0].blocks("image")
    assert base64.b64decode(image["source"]["data"]) == data
