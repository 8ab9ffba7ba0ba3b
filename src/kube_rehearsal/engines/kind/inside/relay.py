"""The scheduler extender's address in the cluster, whose nodes have no route to the harness.

    relay.py ADDRESS PORT

It prints the port once it listens. Then it prints the body of each request as one line, and answers with the
next line of its input. It serves one request at a time, as the scheduler scores one pod at a time.
"""

import socketserver
import sys
from http.server import BaseHTTPRequestHandler


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True
    # A member that is killed in the middle of a request must not hold up the next scheduler.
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
class _Server(socketserver.TCPServer):
    def handle_error(self, request: object, client_address: object) -> None:
        """A scheduler that is replaced, or has given up waiting, drops its connection."""


if __name__ == "__main__":
    with _Server((sys.argv[1], int(sys.argv[2])), _Handler) as server:
        print(server.server_address[1], flush=True)
        server.serve_forever()
