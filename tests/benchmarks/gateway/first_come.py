"""A simulated model server that runs so many requests at once, first come first served: `python -m ... PORT SLOTS`.

GET /busy gives the seconds that its slots have been in use.
"""

import asyncio
import sys
import time

from aiohttp import web

FIRST_TOKEN_SECONDS, TOKEN_SECONDS, TOKENS_A_CHUNK = 0.1, 0.02, 10
_CHUNK = b'data: {"model":"served","choices":[{"index":0,"delta":{"content":" salt"}}]}\n\n'
_END = b'data: {"model":"served","choices":[],"usage":{"prompt_tokens":%d,"completion_tokens":%d}}\n\ndata: [DONE]\n\n'


def application(slots):
    free, started, finished = asyncio.Semaphore(slots), {}, [0.0]

    async def chat(request):
        tokens, size = (await request.json())["max_tokens"], request.content_length
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        async with free:
            started[id(request)] = time.monotonic()
            try:
                await asyncio.sleep(FIRST_TOKEN_SECONDS)
                for done in range(0, tokens, TOKENS_A_CHUNK):
                    await response.write(_CHUNK)
                    await asyncio.sleep(TOKEN_SECONDS * min(TOKENS_A_CHUNK, tokens - done))
            finally:
                finished[0] += time.monotonic() - started.pop(id(request))
        await response.write_eof(_END % (size // 4, tokens))
        return response

    async def busy(request):
        return web.json_response(finished[0] + sum(time.monotonic() - since for since in started.values()))

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", chat), web.get("/busy", busy)])
    return app


if __name__ == "__main__":
    port, slots = map(int, sys.argv[1:])
    web.run_app(application(slots), host="127.0.0.1", port=port, handler_cancellation=True, shutdown_timeout=0.1)
