"""`rehearse`, with a switch for the tests: SIGUSR1 cuts its watches, and keeps them off until SIGUSR2."""

import os
import signal
import socket
import threading
from contextlib import suppress

from kube_rehearsal.cli import main
from kube_rehearsal.engines.embedded import engine
from kube_rehearsal.kube.client import Client

open_watch, watches, is_mended = Client.watch, [], threading.Event()


def watch(client, kind, since):
    is_mended.wait()
    watches.append(response := open_watch(client, kind, since))
    return response


def switch():
    while True:
        if signal.sigwait(SWITCHES) == signal.SIGUSR2:
            is_mended.set()
            continue
        is_mended.clear()
        while watches:
            with suppress(OSError, AttributeError):
                socket.socket.shutdown(watches.pop().connection.sock, socket.SHUT_RDWR)


SWITCHES = {signal.SIGUSR1, signal.SIGUSR2}

if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, SWITCHES)
    is_mended.set()
    threading.Thread(target=switch, daemon=True).start()
    Client.watch = watch
    if os.environ.get("WITH_WATCH_CACHE"):
        engine.CACHED_FROM_OBJECTS = 0
    main()
