"""Passes plain HTTP on loopback to the cluster, as its user, for whoever has the relay's own token."""

import hashlib
import hmac
import os
import re
import secrets
import select
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any

from msgspec import json

from dibs.connection import Connection
from dibs.finding import Place
from dibs.transport import PATIENCE_SECONDS
from dibs_shared.api import Problem
from dibs_shared.errors import BadInput, Denied, DibsError, Unidentified, Unreachable

HOST = "127.0.0.1"
MAX_CONNECTIONS = 512
_OWN_NAMES = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # A tunnel may end at any port.
_PUBLIC = re.compile(r"/(\?.*)?|/static/[\w-]+\.\w+|/healthz|/v1/openapi\.json")
_NOT_PASSED_ON = {"authorization", "connection", "cookie", "expect", "host", "transfer-encoding", "upgrade"}
_FROM_STRANGERS = {"accept", "if-none-match"}
_STRANGER_SECONDS, _PIECE_BYTES = 10, 1 << 16


def ticket_for(token: str) -> str:
    """Other users can read a browser's arguments. So those hold this, for which only our own user gets the token."""
    return hashlib.sha256(token.encode()).hexdigest()[:32]


class Relay(ThreadingTCPServer):
    request_queue_size, allow_reuse_address, daemon_threads = 128, True, True

    def __init__(self, place: Place, port: int) -> None:
        super().__init__((HOST, port), _Handler)
        self.place, self.token, self.used_at = place, secrets.token_hex(24), time.monotonic()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Other users can connect, and each connection is a thread that counts against this user's limits."""
        return threading.active_count() <= MAX_CONNECTIONS

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Browsers hang up whenever they like."""


class _Handler(BaseHTTPRequestHandler):
    server: Relay
    protocol_version, timeout, disable_nagle_algorithm = "HTTP/1.1", _STRANGER_SECONDS, True
    _link: Connection | None = None

    def do_GET(self) -> None:
        try:
            self._check_site()
            if (self.command, self.path) == ("POST", "/sign-in"):
                self._answer(200, {"token": self._redeem()})
            else:
                self._pass_back(self._ask_cluster(self._check_token()))
        except DibsError as error:
            self._answer(error.http_status, Problem(type(error).__name__, str(error)))

    do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_HEAD = do_GET

    def finish(self) -> None:
        """Closing on a body that is still coming would keep its sender from reading why it was refused."""
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)
            self.connection.settimeout(_STRANGER_SECONDS)
            until = time.monotonic() + _STRANGER_SECONDS
            while self.connection.recv(_PIECE_BYTES) and time.monotonic() < until:
                pass
        super().finish()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _check_site(self) -> None:
        host = self.headers.get("Host", "")
        if not _OWN_NAMES.fullmatch(host):  # Another site's name that has been pointed at this machine.
            raise Denied(f"This address answers only to the names {HOST} and localhost.")
        if self.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise Denied("Other web sites may not use this address.")

    def _bears(self, secret: str) -> bool:
        scheme, _, given = self.headers.get("Authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), secret.encode())

    def _check_token(self) -> bool:
        """False for a stranger who asks for what is public."""
        if is_user := self._bears(self.server.token):
            self.server.used_at = time.monotonic()
            self.connection.settimeout(PATIENCE_SECONDS)
        elif not (self.command == "GET" and _PUBLIC.fullmatch(self.path)):
            raise Unidentified("This needs the token that `dibs web --json` prints, as `Authorization: Bearer TOKEN`.")
        return is_user

    def _redeem(self) -> str:
        if not (self._bears(ticket_for(self.server.token)) and _comes_from_own_user(self.connection)):
            raise Unidentified("That link is not for this browser. Open the one that `dibs web` printed.")
        return self.server.token

    def _body(self, left: int) -> Iterator[bytes]:
        while left and (piece := self.rfile.read(min(left, _PIECE_BYTES))):
            left -= len(piece)
            yield piece

    def _ask_cluster(self, is_user: bool) -> HTTPResponse:
        """Any byte that the coordinator took for the start of another request would be obeyed as the user's."""
        length, *others = self.headers.get_all("Content-Length", ["0"])
        if "Transfer-Encoding" in self.headers or others or not re.fullmatch("[0-9]{1,18}", length):
            raise BadInput("Send the body with one Content-Length.")
        if int(length) and self.command == "GET":
            raise BadInput("A GET takes no body.")
        if not all(map(str.isprintable, self.headers.values())):
            raise BadInput("A header has a line break, or another control character.")
        if not re.fullmatch("/[!-~]*", self.path):
            raise BadInput("The path has characters that are not ASCII. Write them with %.")
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _NOT_PASSED_ON}
        headers = {name: value for name, value in headers.items() if is_user or name.lower() in _FROM_STRANGERS}
        if token := self.server.place.token:
            headers["Authorization"] = f"Bearer {token}"
        body = self._body(int(length)) if int(length) else None
        try:
            # An idle connection has something to read only if the coordinator has hung up.
            if self._link is None or self._link.socket.fileno() < 0 or _is_readable(self._link.socket):
                self._link = self.server.place.connect()
            cluster = HTTPConnection("dibs")
            cluster.sock, cluster.auto_open = self._link.socket, False
            cluster.sock.settimeout(PATIENCE_SECONDS)
            try:
                cluster.request(self.command, self.path, body, headers)
            except ConnectionError:  # It may have refused the request at its head, and said why.
                self.close_connection = True
            return cluster.getresponse()
        except (OSError, HTTPException):
            raise Unreachable(f"No answer from the coordinator. {self.server.place.advice}. Jobs go on.") from None

    def _pass_back(self, reply: HTTPResponse) -> None:
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in _NOT_PASSED_ON:
                self.send_header(name, value)
        if reply.length is None or self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        with reply:
            while piece := reply.read1(_PIECE_BYTES):
                self.wfile.write(piece)
        self.close_connection |= bool(reply.length)  # It was cut short.

    def _answer(self, status: int, value: object) -> None:
        body = json.encode(value)
        self.send_response_only(status)
        # The request's body may be unread, so the connection can serve no other.
        for header in ("Content-Type: application/json", f"Content-Length: {len(body)}", "Connection: close"):
            self.send_header(*header.split(": "))
        self.end_headers()
        self.wfile.write(body)


def _is_readable(sock: socket.socket) -> bool:
    poll = select.poll()
    poll.register(sock, select.POLLIN)
    return bool(poll.poll(0))


def _comes_from_own_user(connection: socket.socket) -> bool:
    """Whether the other end belongs to the same Unix user as this one, by the kernel's table of open connections."""
    ours, theirs = (
        f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"
        for host, port in (connection.getsockname(), connection.getpeername())
    )
    with suppress(OSError):
        rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
        return any(row[1:4] == [theirs, ours, "01"] and row[7] == str(os.geteuid()) for row in rows)
    return False
