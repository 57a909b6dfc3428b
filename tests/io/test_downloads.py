import gzip
import hashlib
import random
import socket

import pytest

from cnn_cli.io.files.downloads import DownloadError, download
from tests.io.web_server import serving

BODY = gzip.compress(random.Random(0).randbytes(400_000))
CHECKSUM = f"sha256:{hashlib.sha256(BODY).hexdigest()}"
WHOLE = 200, {}, BODY
CUT = 200, {"Content-Length": len(BODY)}, BODY[:300_000]


def fetch(address, notify=print, **options):
    return download(f"{address}/a.gz", CHECKSUM, "A hint.", notify, **options)


def test_the_bar_only_goes_forwards_through_redirects_and_new_tries(monkeypatch):
    answers, told = iter([CUT, (503, {}, b""), (302, {"Location": "/b"}, b"moved"), WHOLE]), []
    with serving(monkeypatch, lambda _: next(answers)) as server:
        assert fetch(server.address, told.append) == BODY
    shares = [it.done / it.total for it in told]
    assert shares == sorted(set(shares))
    assert 0 < shares[0] < 0.75 < shares[-2] < shares[-1] == 1


def test_a_gzip_file_stays_packed_whatever_the_server_calls_it(monkeypatch):
    with serving(monkeypatch, lambda _: (200, {"Content-Encoding": "gzip"}, BODY)) as server:
        assert fetch(server.address) == BODY


@pytest.mark.parametrize(
    ("answer", "words", "tries"),
    [
        ((403, {}, b""), "answered 403", 1),
        ((503, {}, b""), "answered 503", 3),
        (CUT, "connection broke", 3),
        ((200, {}, b"<h1>Log in to the hotel's network</h1>"), "checksum", 3),
    ],
)
def test_only_what_may_mend_is_tried_again(monkeypatch, answer, words, tries):
    with (
        serving(monkeypatch, lambda _: answer) as server,
        pytest.raises(DownloadError, match=words) as caught,
    ):
        fetch(server.address.replace("//", "//me:secret@"))
    assert len(server.asked) == tries
    assert f"cannot download {server.address}/a.gz:" in caught.value.message


@pytest.mark.parametrize(("listens", "words"), [(False, "no connection"), (True, "in time")])
def test_a_server_that_refuses_or_stays_silent(monkeypatch, listens, words):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        with pytest.raises(DownloadError, match=words):
            fetch(f"http://127.0.0.1:{server.getsockname()[1]}", patience=0.05)


def test_a_proxy_is_used(monkeypatch):
    with (
        serving(monkeypatch, lambda _: (404, {}, b"")) as origin,
        serving(monkeypatch, lambda _: WHOLE) as proxy,
    ):
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("http_proxy", proxy.address)
        assert fetch(origin.address) == BODY
    assert proxy.asked[0].startswith(f"{origin.address}/a.gz")
