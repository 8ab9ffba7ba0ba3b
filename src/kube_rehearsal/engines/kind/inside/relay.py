"""Passes the scheduler's requests to the extender in the rehearsal's process, which nodes cannot reach.

    relay.py ADDRESS PORT

It prints the port once it listens. Then it prints the body of each request as one line, and answers with the
next line of its input. It serves one request at a time, as the scheduler scores one pod at a time.
"""

import socketserver
import sys
from http.server import BaseHTTPRequestHandler


class _RelayHandler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True
    # A scheduler whose node is killed in the middle of a request must not hold up the next scheduler.
    timeout = 1

    def do_POST(self) -> None:
        question = self.rfile.read(int(self.headers["Content-Length"]))
        sys.stdout.buffer.write(question.replace(b"\n", b" ") + b"\n")
        sys.stdout.buffer.flush()
        if not (answer := sys.stdin.buffer.readline()):
            sys.exit()
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_arguments: object) -> None:
        pass


# HTTPServer would look the host's name up, which can take seconds.
class _RelayServer(socketserver.TCPServer):
    def handle_error(self, request: object, client_address: object) -> None:
        """Prints nothing, as it is normal for a scheduler that is replaced or times out to disconnect."""


if __name__ == "__main__":
    with _RelayServer((sys.argv[1], int(sys.argv[2])), _RelayHandler) as server:
        print(server.server_address[1], flush=True)
        server.serve_forever()
