"""A model server that streams at no cost, each event in its own write: `python -m ... PORT`.

The path says how: /EVENTS/MILLISECONDS/v1/chat/completions.
"""

import asyncio
import json
import re
import sys
from contextlib import suppress

import uvloop

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def framed(event):
    data = b"data: %b\n\n" % event
    return b"%x\r\n%b\r\n" % (len(data), data)


def chunk(**fields):
    usual = {"id": "chatcmpl-bd62d7077e99f701", "object": "chat.completion.chunk", "created": 1, "model": "served"}
    return framed(json.dumps(usual | fields, separators=(",", ":")).encode())


def token(n, finish_reason=None):
    return chunk(choices=[{"index": 0, "delta": {"content": f" t{n}"}, "finish_reason": finish_reason}])


TOKENS = [token(n) for n in range(1000)]
USAGE = chunk(choices=[], usage={"prompt_tokens": 250, "completion_tokens": 100, "total_tokens": 350})
END = token(0, "length") + USAGE + framed(b"[DONE]") + b"0\r\n\r\n"


async def serve(reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            if not (asked := re.match(rb"POST /(\d+)/(\d+)/", head)):
                break
            await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            events, pause = map(int, asked.groups())
            for event in [HEAD, *TOKENS[: events - 1], END]:
                await asyncio.sleep(pause / 1000)
                if writer.is_closing():
                    return
                writer.write(event)
    writer.close()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", int(sys.argv[1]), backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main())
