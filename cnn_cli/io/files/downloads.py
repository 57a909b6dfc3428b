"""Downloading a file whose checksum is known beforehand."""

import hashlib
import re
from io import BytesIO

from cnn_cli import __version__
from cnn_cli.errors import CnnError
from cnn_cli.progress import Notify, Progress

PATIENCE_SECONDS = 30.0
"""How long a server may stay silent."""

_CONNECT_SECONDS = 10.0
_TRIES = 3
# The checksum is of the file as it is stored, which may itself be gzip.
_HEADERS = {"Accept-Encoding": "identity", "User-Agent": f"cnn/{__version__}"}


class DownloadError(CnnError):
    """A file is not in the cache, and cannot be fetched."""


def matches(data: bytes, checksum: str) -> bool:
    """`checksum` is the algorithm and the digest, as in `md5:f68b...`."""
    algorithm, digest = checksum.split(":")
    return hashlib.new(algorithm, data, usedforsecurity=False).hexdigest() == digest


def download(
    address: str, checksum: str, hint: str, notify: Notify, patience: float = PATIENCE_SECONDS
) -> bytes:
    """The file's contents. A broken transfer is retried; having no connection fails at once."""
    import httpx2 as http

    timeout = http.Timeout(patience, connect=_CONNECT_SECONDS)
    task, shown = f"Downloading {address.rpartition('/')[2]}", 0.0

    def fetch() -> bytes:
        nonlocal shown
        with http.stream(
            "GET", address, headers=_HEADERS, timeout=timeout, follow_redirects=True
        ) as response:
            response.raise_for_status()
            data, total = BytesIO(), int(response.headers.get("Content-Length", 0))
            for chunk in response.iter_raw():
                data.write(chunk)
                # During another try the bar waits, and does not jump back.
                if data.tell() < total and data.tell() / total > shown:
                    notify(Progress(task, shown := data.tell() / total, 1))
        return data.getvalue()

    try:
        for _ in range(_TRIES):
            try:
                if matches(data := fetch(), checksum):
                    return data
                cause = "what arrived has the wrong checksum"
            except http.HTTPStatusError as error:
                cause = f"the server answered {error.response.status_code}"
                if not error.response.is_server_error:
                    break
            except (http.ReadError, http.RemoteProtocolError):
                cause = "the connection broke"
    except http.TimeoutException:
        cause = "the server did not answer in time"
    # The last three come from a bad environment variable for a proxy or for certificates.
    except (http.HTTPError, http.InvalidURL, ImportError, OSError, ValueError) as error:
        cause = f"no connection ({str(error).rstrip('.')})"
    finally:
        notify(Progress(task, 1, 1))
    # A mirror's address may hold a password.
    raise DownloadError(f"cannot download {re.sub('//[^/]*@', '//', address)}: {cause}", hint)
