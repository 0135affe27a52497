"""The HTTP server of the live page. It listens on loopback; a POST needs the token."""

import re
import secrets
import socketserver
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, override

import msgspec

from .._utils.formatting import capitalize_first
from ..report.rendering import render_template
from .actions import Action, BoxActions
from .snapshot import Snapshot

# Maps a batch number to the HTML of its report, or to None if there is no such batch.
type ReportRenderer = Callable[[int], str | None]

DEFAULT_PAGE_PORT = 8750
UPDATE_INTERVAL_SECONDS = 0.2  # at which page.js polls
CLIENT_TIMEOUT_SECONDS = 1.5  # a hidden tab polls once per second
MAX_REQUEST_BYTES = 1 << 16
TOKEN_HEADER = "X-Token"
# Any other Host header indicates DNS rebinding, by which a web site could read the page.
ALLOWED_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)
BATCH_PATH_PATTERN = re.compile(r"/batches/(?P<number>[1-9][0-9]{0,8})(?P<settings>/settings)?")


class PageServer(socketserver.ThreadingTCPServer):
    """Serves the page at `url` from a background thread, until `stop_serving`.

    A `port` of 0 selects `DEFAULT_PAGE_PORT`, or any free port if that is in use. With
    `actions`, `url` ends in a random token. It is a fragment, so that no Referer header has it.
    """

    daemon_threads = True
    request_queue_size = 64
    allow_reuse_address = sys.platform != "win32"  # on Windows, two servers could share the port

    def __init__(
        self,
        port: int,
        render_snapshot: Callable[[], Snapshot],
        render_report: ReportRenderer | None,
        actions: BoxActions | None,
    ) -> None:
        try:
            super().__init__(("127.0.0.1", port or DEFAULT_PAGE_PORT), _RequestHandler)
        except OSError as error:
            if port:
                raise OSError(f"the page cannot listen on port {port}: {error.strerror}") from None
            super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.public_url = f"http://127.0.0.1:{self.server_address[1]}/"
        self.token = secrets.token_urlsafe(16)
        self.url = self.public_url + (f"#token={self.token}" if actions else "")
        self.actions = actions
        self.render_report = render_report
        self._render_snapshot = render_snapshot
        self._snapshot_lock = threading.Lock()
        self._snapshot: Snapshot = {}
        self._snapshot_time = 0.0
        threading.Thread(
            target=self.serve_forever,
            args=[UPDATE_INTERVAL_SECONDS],
            name="outlierbox page",
            daemon=True,
        ).start()

    def get_snapshot(self) -> Snapshot:
        """Return the current snapshot, which is cached so that all clients share it."""
        with self._snapshot_lock:
            now = time.monotonic()
            if now > self._snapshot_time + UPDATE_INTERVAL_SECONDS / 2:
                self._snapshot = self._render_snapshot()
                self._snapshot_time = now
            return self._snapshot

    def wait_for_clients(self) -> None:
        """If any tab is polling, give each the time to fetch the current state."""
        if time.monotonic() < self._snapshot_time + CLIENT_TIMEOUT_SECONDS:
            time.sleep(CLIENT_TIMEOUT_SECONDS)

    def stop_serving(self) -> None:
        self.shutdown()
        self.server_close()


class _RequestHandler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = 30
    disable_nagle_algorithm = True

    @override
    def handle(self) -> None:
        with suppress(ConnectionError, TimeoutError):  # the browser tab was closed
            super().handle()

    @override
    def log_message(self, format: str, *args: Any) -> None:
        """Disable the access log."""

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        batch_match = BATCH_PATH_PATTERN.fullmatch(path)
        if not ALLOWED_HOST_PATTERN.fullmatch(self.headers.get("Host", "")):
            self._send_text(HTTPStatus.FORBIDDEN, "text/plain", f"Open {self.server.public_url}")
        elif path == "/":
            page_html = render_template("monitor/page.html", title="outlierbox")
            self._send_text(HTTPStatus.OK, "text/html", page_html)
        elif path == "/updates":
            # Polled, as a browser has six connections per host, and a stream would hold one.
            self._send_json(
                HTTPStatus.OK, self.server.get_snapshot() | {"canAct": self._has_token()}
            )
        elif batch_match and not batch_match["settings"]:
            self._send_report(int(batch_match["number"]))
        elif batch_match and self.server.actions:
            batch_number = int(batch_match["number"])
            self._send_result(partial(self.server.actions.fetch_batch_settings, batch_number))
        else:
            self._send_text(HTTPStatus.NOT_FOUND, "text/plain", "There is no such page.")

    def do_POST(self) -> None:
        actions = self.server.actions
        host = self.headers.get("Host", "")
        is_local = ALLOWED_HOST_PATTERN.fullmatch(host) is not None
        is_same_origin = is_local and self.headers.get("Origin") == f"http://{host}"
        length = self.headers.get("Content-Length", "")
        if not re.fullmatch(r"[0-9]{1,9}", length) or int(length) > MAX_REQUEST_BYTES:
            message = f"Content-Length must be at most {MAX_REQUEST_BYTES}."
            self._send_json(HTTPStatus.BAD_REQUEST, [message])
            return
        body = self.rfile.read(int(length))
        if not (actions and is_same_origin and self._has_token()):
            message = "This page only reads. To act, open the address that the monitor printed."
            self._send_json(HTTPStatus.FORBIDDEN, [message])
            return
        handle_action = {"/preview": actions.preview_action, "/apply": actions.apply_action}
        if self.path not in handle_action:
            self._send_json(HTTPStatus.NOT_FOUND, ["There is no such action."])
            return
        self._send_result(lambda: handle_action[self.path](msgspec.json.decode(body, type=Action)))

    def _send_result(self, operation: Callable[[], object]) -> None:
        """Send the result of `operation` as JSON, or its error message in a list."""
        try:
            result = operation()
        except (OSError, ValueError, RuntimeError, msgspec.MsgspecError) as error:
            self._send_json(HTTPStatus.BAD_REQUEST, [capitalize_first(str(error))])
        else:
            self._send_json(HTTPStatus.OK, result)

    def _has_token(self) -> bool:
        token = self.headers.get(TOKEN_HEADER, "").encode()
        return secrets.compare_digest(token, self.server.token.encode())

    def _send_report(self, batch_number: int) -> None:
        report_html = None
        reason = "the box does not hold that batch"
        try:
            if self.server.render_report:
                report_html = self.server.render_report(batch_number)
        except (OSError, ValueError) as error:
            reason = str(error)
        if report_html:
            self._send_text(HTTPStatus.OK, "text/html", report_html)
        else:
            message = f"No report of batch {batch_number}: {reason}."
            self._send_text(HTTPStatus.NOT_FOUND, "text/plain", message)

    def _send_json(self, status: HTTPStatus, document: object) -> None:
        self._send_text(status, "application/json", msgspec.json.encode(document).decode())

    def _send_text(self, status: HTTPStatus, content_type: str, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("X-Frame-Options", "SAMEORIGIN")
        self.end_headers()
        self.wfile.write(text.encode(errors="replace"))
