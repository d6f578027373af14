"""The child process that checks heavy bodies, one at a time. It ends when its standard input does."""

import gc
import os
import pickle
import struct
import sys
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import cast

from gateway.policy.checking import check
from gateway.policy.register import Register

LENGTH = struct.Struct("!Q")


def main() -> None:
    # On a shared core the replica's other requests come first, and short of memory this is the process to lose.
    os.nice(10)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    # A parsed body has no cycles, and looking for them would take longer than parsing it.
    gc.freeze()
    gc.disable()
    requests, replies = cast(BufferedReader, sys.stdin.buffer), sys.stdout.buffer
    while requests.peek(1):
        given, config = pickle.load(requests)  # noqa: S301
        register = Register()
        register.apply(config)
        reply = pickle.dumps(check(given, register))
        replies.writelines((LENGTH.pack(len(reply)), reply))
        replies.flush()
        del given, reply
        gc.collect()


if __name__ == "__main__":
    main()
