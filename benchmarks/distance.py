"""A relay to a local port that adds 2 ms to each round trip: python -m benchmarks.distance PORT TARGET"""

import asyncio
import sys

DELAY = 0.002


class End(asyncio.Protocol):
    def __init__(self, other=None, delay=0):
        self.other, self.delay = other, delay

    def connection_made(self, transport):
        self.transport = transport
        if self.other is None:
            transport.pause_reading()
            self.connecting = asyncio.create_task(self.connect())

    async def connect(self):
        loop = asyncio.get_running_loop()
        _, self.other = await loop.create_connection(lambda: End(self, DELAY), "127.0.0.1", int(sys.argv[2]))
        self.transport.resume_reading()

    def data_received(self, data):
        if self.delay:
            asyncio.get_running_loop().call_later(self.delay, self.other.transport.write, data)
        else:
            self.other.transport.write(data)

    def connection_lost(self, error):
        if self.other:
            asyncio.get_running_loop().call_later(2 * DELAY, self.other.transport.close)


async def main():
    server = await asyncio.get_running_loop().create_server(End, "127.0.0.1", int(sys.argv[1]))
    print("ready", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
