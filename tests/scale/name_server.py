"""A DNS server on loopback that gives the same IPv4 addresses for every name."""

import socket
import socketserver
import struct
import threading

TYPE_A = 1


class NameServer(socketserver.UDPServer):
    def __init__(self, *addresses):
        super().__init__(("127.0.0.1", 0), _Answer)
        self.addresses = addresses
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()


class _Answer(socketserver.BaseRequestHandler):
    def handle(self):
        query, channel = self.request
        question = query[12 : query.index(0, 12) + 5]
        kind, _ = struct.unpack("!HH", question[-4:])
        addresses = self.server.addresses if kind == TYPE_A else ()
        header = query[:2] + struct.pack("!5H", 0x8180, 1, len(addresses), 0, 0)
        # Each record points back at the question's name, and may not be cached.
        record = struct.pack("!HHHIH", 0xC00C, TYPE_A, 1, 0, 4)
        records = b"".join(record + socket.inet_aton(address) for address in addresses)
        channel.sendto(header + question + records, self.client_address)
