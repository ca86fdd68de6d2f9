"""A loopback TCP proxy that can hold back what passes through it, as a broken network does."""

import asyncio
import contextlib
import threading
from urllib.parse import urlsplit


class Proxy:
    """In front of one PostgreSQL URL. What was held back arrives, late, after `heal`."""

    def __init__(self, url):
        self._port = urlsplit(url).port
        self._requests, self._answers = asyncio.Event(), asyncio.Event()
        self._hold_at = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        self._server = self._do(asyncio.start_server(self._connected, "127.0.0.1", 0))
        own_port = self._server.sockets[0].getsockname()[1]
        self.url = url.replace(f":{self._port}/", f":{own_port}/")
        self.heal()

    def cut(self):
        self._do(self._let(requests=False, answers=False))

    def hold_answers(self, at=None):
        """From now on, or from the first answer with these bytes in it."""
        self._do(self._let(requests=True, answers=at is not None))
        self._hold_at = at

    def heal(self):
        self._do(self._let(requests=True, answers=True))

    def hang_up(self):
        """End every connection, lose what was held back, and let new ones through."""
        self._do(self._hang_up())
        self.heal()

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)
        self.hang_up()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _do(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _let(self, requests, answers):
        self._hold_at = None
        for gate, is_open in ((self._requests, requests), (self._answers, answers)):
            gate.set() if is_open else gate.clear()

    async def _hang_up(self):
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _connected(self, client_reader, client_writer):
        with (
            contextlib.suppress(OSError, asyncio.CancelledError),
            contextlib.closing(client_writer),
        ):
            reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
            await asyncio.gather(
                self._pass(client_reader, writer, self._requests),
                self._pass(reader, client_writer, self._answers),
            )

    async def _pass(self, reader, writer, gate):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while True:
                data = await reader.read(65536)
                if gate is self._answers and self._hold_at and self._hold_at in data:
                    gate.clear()
                await gate.wait()
                if not data:
                    return
                writer.write(data)
                await writer.drain()
