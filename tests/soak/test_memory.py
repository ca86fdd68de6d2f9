import gc
import weakref
from unittest.mock import Mock

from session_service.session import Session
from session_service.store.interface import Key
from session_service.store.sqlite import SqliteStore
from tests.soak import memory
from turnkeeper.settings import Settings


async def test_a_session_that_leaves_memory_is_freed_without_the_garbage_collector(tmp_path):
    store = SqliteStore(tmp_path / "db")
    session = Session(Key("default", "s"), Mock(store=store, settings=Settings(agents={})))
    await session.loaded()
    reference = weakref.ref(session)
    gc.disable()
    try:
        session.cool()
        del session
        assert reference() is None
    finally:
        gc.enable()
        await store.close()


def test_memory_counts_as_growing_only_after_the_caches_have_filled():
    filling = [(100, 60, 90), *((count, 80, 95) for count in range(200, 1001, 100))]
    leaking = [(count, 80, 90 + count / 50) for count in range(100, 1001, 100)]
    assert memory.growth(filling) == 0
    assert memory.growth(leaking) > memory.ALLOWED_MIB
