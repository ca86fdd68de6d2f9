"""A store written in the first format, with work under way, must open in every release."""

import asyncio
import contextlib
import sqlite3
from pathlib import Path

import grpc
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.session.rig import Chat, new_pair, statuses, turns

CONFIG = """
[limits]
approval_seconds = 1e9
client_tool_seconds = 1e9
webhook_seconds = 1e9

[routes.down]
url = "http://127.0.0.1:PORT/"
secret_env = "HOOK_SECRET"
"""
ENV = {"HOOK_SECRET": "whsec_dGVzdHMgb25seQ=="}


async def test_its_sessions_receipts_waits_letters_and_tombstones_all_hold(tmp_path):
    store = tmp_path / "old.db"
    with contextlib.closing(sqlite3.connect(store)) as db:
        db.executescript(Path(__file__).with_name("first_format.sql").read_text())
    posts = asyncio.Queue()

    async def receive(request):
        posts.put_nowait(await request.json())
        return web.Response()

    async with RawTestServer(receive) as receiver:
        with new_pair(store, CONFIG.replace("PORT", str(receiver.port)), ENV) as pair:
            done, busy, deleted, forked = (
                Chat(pair.address, name) for name in ("done", "busy", "deleted", "forked")
            )
            posted = await posts.get()
            assert (posted["ended"]["text"], posted["metadata"]) == ("Noted: teal.", {"k": "v"})

            for chat in (done, forked):
                assert (await chat.ask("next")).turn == 2
                request = pair.model.requests[-1]
                assert "Noted: teal." in request.transcript and "Rhyme." in request.system

            assert (await busy.steer("steered")).duplicate
            approval, client_call = (await busy.get()).waiting_tools
            await busy.resolve(approval, approval={"approved": False})
            await busy.resolve(client_call, output={"text": "picked"})
            log = await busy.settled()
            assert statuses(log) == ["BACKGROUND", "UNKNOWN", "DENIED", "OK"]
            assert [turn[:2] for turn in turns(log)] == [["first", "steered"], ["queued"]]
            assert pair.model.requests[-1].model == "claude-haiku-5-5"

            with pytest.raises(grpc.aio.AioRpcError, match="OUT_OF_RANGE"):
                await deleted.watch(1).read()
            assert (await deleted.send("anew")).after_seq > 4
            pair.model.check()
