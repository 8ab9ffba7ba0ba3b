"""Sends commands to a port on the container's loopback, and prints the answers as a JSON list.

    admin.py PORT COMMAND...

It serves for both HAProxy and the prober. Each reads one line, answers, and closes the connection.
"""

import json
import socket
import sys
import time

_SECONDS = 20


def _connect(port: int) -> socket.socket:
    deadline = time.monotonic() + _SECONDS
    while True:
        try:
            return socket.create_connection(("127.0.0.1", port), _SECONDS)
        except ConnectionRefusedError:
            # A container counts as started before its program listens.
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def ask(port: int, command: str) -> str:
    with _connect(port) as connection, connection.makefile("rb") as answer:
        connection.sendall(f"{command}\n".encode())
        return answer.read().decode(errors="replace").strip()


if __name__ == "__main__":
    try:
        print(json.dumps([ask(int(sys.argv[1]), command) for command in sys.argv[2:]]))
    except OSError as error:
        sys.exit(f"port {sys.argv[1]}: {error}")
