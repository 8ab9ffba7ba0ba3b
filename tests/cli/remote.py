"""A worker that is reached as one on another machine is."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

# It serves one connection, on the socket that it is handed.
SERVER = """
import socket, sys
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver
socketserver.execmodel = get_execmodel("main_thread_only")
socketserver.exec_from_one_connection(socket.socket(fileno=int(sys.argv[1])))
"""


@contextmanager
def remote_worker(environment):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-c", SERVER, str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()], cwd=os.sep, env=environment) as server:
            try:
                yield f"socket=127.0.0.1:{listener.getsockname()[1]}", server
            finally:
                server.kill()
