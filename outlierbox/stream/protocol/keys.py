"""CURVE keys in ZeroMQ certificate files: NAME.key is public, and NAME.key_secret is secret."""

import re
import struct
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import zmq
from zmq.utils import z85

from ..._utils.errors import InputError, format_parameter
from ..._utils.filesystem import check_writable
from ..._utils.types import PathLike
from .sockets import Socket

KEY_BYTES = 32


def generate_key_files(name: PathLike) -> tuple[Path, Path]:
    """Write a new key pair and return the public and the secret path. Never overwrite a file."""
    from zmq.auth.certs import create_certificates

    stem = re.sub(r"\.key(_secret)?$", "", str(name))
    public_path = Path(f"{stem}.key")
    secret_path = Path(f"{stem}.key_secret")
    for path in public_path, secret_path:
        check_writable(path)
        if path.exists():
            raise InputError(
                f"{path} exists; choose another name, as an overwritten key cannot be recovered"
            )
    secret_path.touch(0o600, exist_ok=False)  # pyzmq would create it world-readable
    create_certificates(public_path.parent, public_path.name.removesuffix(".key"))
    return public_path, secret_path


def load_client_options(key: PathLike | None, box_key: PathLike | None) -> dict[int, bytes]:
    """Return the socket options for a client's secret `key` and the public `box_key`, if any."""
    if key is None and box_key is None:
        return {}
    if key is None or box_key is None:
        raise InputError(
            f"give both the client's secret key ({format_parameter('key')}) "
            f"and the box's public key ({format_parameter('box_key')})"
        )
    public_key, secret_key = _load_key_pair(key)
    box_public_key, _ = _load_certificate(box_key)
    return {
        zmq.CURVE_PUBLICKEY: public_key,
        zmq.CURVE_SECRETKEY: secret_key,
        zmq.CURVE_SERVERKEY: box_public_key,
    }


class KeyAuthenticator:
    """A ZAP handler (ZeroMQ RFC 27) that accepts only the public keys in `allow`.

    `key` is the box's secret key file, and `allow` lists key files or directories of them.
    pyzmq's own authenticator runs on asyncio, which on Windows would require tornado.
    """

    def __init__(self, key: PathLike | None, allow: Iterable[PathLike]) -> None:
        key_files: list[Path] = []
        for path in map(Path, allow):
            key_files += sorted(path.glob("*.key")) if path.is_dir() else [path]
        if key is None or not key_files:
            raise InputError(
                f"give both the box's secret key ({format_parameter('key')}) "
                f"and at least one client's public key ({format_parameter('allow')})"
            )
        self._allowed_keys = {_load_certificate(path)[0] for path in key_files}
        _, secret_key = _load_key_pair(key)
        self.socket_options = {zmq.CURVE_SERVER: 1, zmq.CURVE_SECRETKEY: secret_key}

    def start_thread(self, context: zmq.Context[Socket]) -> None:
        """Authenticate each handshake in a background thread, until `context` is terminated."""
        socket = context.socket(zmq.REP)
        socket.set(zmq.LINGER, 0)
        socket.bind("inproc://zeromq.zap.01")
        threading.Thread(
            target=self._serve_zap_requests, args=[socket], name="outlierbox keys", daemon=True
        ).start()

    def _serve_zap_requests(self, socket: Socket) -> None:
        with socket, suppress(zmq.ContextTerminated):
            while True:
                version, request_id, *_, mechanism, public_key = socket.recv_multipart()
                is_allowed = mechanism == b"CURVE" and z85.encode(public_key) in self._allowed_keys
                status_code = b"200" if is_allowed else b"400"
                socket.send_multipart([version, request_id, status_code, b"", b"", b""])


def _load_key_pair(path: PathLike) -> tuple[bytes, bytes]:
    public_key, secret_key = _load_certificate(path)
    if secret_key is None:
        raise InputError(
            f"{path} holds only a public key; {format_parameter('key')} needs the .key_secret file"
        )
    return public_key, secret_key


def _load_certificate(path: PathLike) -> tuple[bytes, bytes | None]:
    """Return the Z85-encoded public key, and the secret key if the file has one."""
    from zmq.auth.certs import load_certificate

    Path(path).open("rb").close()  # raises a more specific OSError than pyzmq does
    with suppress(ValueError, KeyError, IndexError, struct.error):
        public_key, secret_key = load_certificate(Path(path))
        keys = public_key, secret_key or public_key
        if all(len(z85.decode(key)) == KEY_BYTES for key in keys):
            return public_key, secret_key
    raise InputError(f"{path} is not a key file; `outlierbox keygen` creates one")
