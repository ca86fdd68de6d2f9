import asyncio
import contextlib

import grpc
import pytest

from tests.session.rig import Chat, Tools, new_pair


@pytest.fixture(scope="package", autouse=True)
def chosen_store(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("--on-postgres"):
            new_database = request.getfixturevalue("postgres").new_database
            patch.setattr("tests.session.rig.new_store", new_database)
        yield


@pytest.fixture(scope="package")
def usual_pair():
    with new_pair() as pair:
        yield pair


@pytest.fixture(scope="module")
def shared_pair(usual_pair):
    """A module with settings of its own overrides this."""
    return usual_pair


@pytest.fixture
def pair(shared_pair):
    shared_pair.model.reset()
    yield shared_pair.start()
    print(shared_pair.log[-4000:])
    shared_pair.model.check()


@pytest.fixture
def model(pair):
    return pair.model


@pytest.fixture
async def chats(pair):
    """Makes clients, and stops their sessions afterwards so that none takes another's script."""
    made = []

    def make(session_id=None):
        made.append(Chat(pair.address, session_id))
        return made[-1]

    yield make
    pair.start()
    for chat in made:
        with contextlib.suppress(grpc.aio.AioRpcError):
            await chat.stop()
        await chat.channel.close()


@pytest.fixture
def chat(chats):
    return chats()


@pytest.fixture
async def tools():
    tools = Tools()
    server = await asyncio.start_server(tools.connected, "127.0.0.1", 0)
    tools.port = server.sockets[0].getsockname()[1]
    yield tools
    server.close()
    for writer in tools.writers:
        writer.close()
