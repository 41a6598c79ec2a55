"""A script that runs a stdio server, and ends its whole process group when the server or the host has gone.

The SDK stops a server that it is told to stop, but not one whose host was killed, nor what a dead server left behind.
"""

import os
import signal
import subprocess
import sys
import threading
import time

GRACE_SECONDS = 1.0


def end_group() -> None:
    os.killpg(0, signal.SIGKILL)


def watch(host: int) -> None:
    while os.getppid() == host:
        time.sleep(0.2)
    os.killpg(0, signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    end_group()


def main() -> None:
    if os.getpgrp() != os.getpid():
        os.setsid()
    signal.signal(signal.SIGTERM, lambda *_: None)  # a handler, unlike SIG_IGN, is not inherited
    threading.Thread(target=watch, args=(int(sys.argv[1]),), daemon=True).start()
    try:
        print(f"[exit status {subprocess.call(sys.argv[2:])}]", file=sys.stderr)
    except OSError as error:
        print(error, file=sys.stderr)
    finally:
        end_group()


if __name__ == "__main__":
    main()
