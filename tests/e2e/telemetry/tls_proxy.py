"""Terminates TLS for a loopback port, and prints the port it listens on. Arguments: CA_FILE BACKEND_PORT."""

import asyncio
import ssl
import sys
from pathlib import Path


async def copy(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()


async def relay(reader, writer):
    backend_reader, backend_writer = await asyncio.open_connection("127.0.0.1", int(sys.argv[2]))
    await asyncio.gather(copy(reader, backend_writer), copy(backend_reader, writer), return_exceptions=True)


async def main():
    directory = Path(sys.argv[1]).parent
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "server.pem", directory / "server.key")
    context.set_alpn_protocols(["http/1.1", "h2"])
    server = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)
    print(server.sockets[0].getsockname()[1], flush=True)
    print("ready", file=sys.stderr, flush=True)
    await server.serve_forever()


asyncio.run(main())
