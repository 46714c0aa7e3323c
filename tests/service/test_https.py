"""HTTPS: the certificate, and the limits and the stop under TLS."""

import contextlib
import os
import shutil
import signal
import socket
import ssl
import subprocess
import time
from pathlib import Path

import pytest

from servers import Response, run_dimserve, wait_until, write_settings
from servers.gateway import make_certificate
from servers.waiting import PATIENCE

GET = b"GET /dim/dim_word/1 HTTP/1.1\r\nHost: a\r\n\r\n"
MIB = 2**20


@pytest.fixture
def pair(tmp_path):
    return dict(zip(["certificate", "key"], make_certificate(tmp_path, "first"), strict=True))


@pytest.fixture
def secure(sqlite, pair, start_service):
    sqlite.execute(f"""
        CREATE TABLE dim_word (id int PRIMARY KEY, word text);
        INSERT INTO dim_word VALUES (1, 'a'), (2, '{"b" * 100_000}')
    """)
    return start_service(database=sqlite.url, tls=pair, threads=1)


def connect_plainly(service):
    return socket.create_connection((service.host, service.port), timeout=PATIENCE)


def read_to_the_end(sock):
    with contextlib.suppress(ConnectionResetError, ssl.SSLEOFError):
        return b"".join(iter(lambda: sock.recv(MIB), b""))
    return b""


def name_on(sock):
    return dict(part for (part,) in sock.getpeercert()["subject"])["commonName"]


def openssl(*arguments):
    subprocess.run(["openssl", *map(str, arguments)], check=True, capture_output=True)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_requests_of_any_size_share_a_connection(secure, version):
    assert f"listening on https://{secure.address}" in secure.log
    secure.disconnect()
    secure.tls.minimum_version = secure.tls.maximum_version = version
    assert secure.row("dim_word", id=1)["word"] == "a"
    assert secure.rows("dim_word", [2] * 50) == [{"id": 2, "word": "b" * 100_000}] * 50
    assert secure.post("/dim/dim_word", b"[1%s]" % (b" " * MIB)).json()[0]["word"] == "a"
    with secure.connect() as sock:
        sock.sendall(GET * 499 + GET.replace(b"Host: a", b"Host: a\r\nConnection: close"))
        assert read_to_the_end(sock).count(b'"word":"a"') == 500


def test_plain_http_gets_no_answer(secure):
    with connect_plainly(secure) as sock:
        sock.sendall(GET)
        assert b"HTTP" not in read_to_the_end(sock)
    assert secure.get("/health").status == 200


def test_a_whole_url_is_taken_as_a_target(secure):
    assert secure.get(f"{secure.url}/dim/dim_word/1").json()["word"] == "a"


def test_admin_takes_its_own_origin_with_https_only(secure):
    assert secure.delete("/admin/cache", headers={"Origin": secure.url}).status == 200
    plain = f"http://{secure.address}"
    assert secure.delete("/admin/cache", headers={"Origin": plain}).status == 403


@pytest.mark.parametrize(
    "framing",
    [b"Content-Length: %d\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n%x\r\n"],
    ids=["declared", "chunked"],
)
def test_a_body_past_the_limit_gets_its_refusal(secure, framing):
    with secure.connect() as sock:
        head = b"POST /dim/dim_word HTTP/1.1\r\nHost: a\r\n" + framing % (17 * MIB)
        sock.sendall(head + b" " * 17 * MIB)
        assert Response.read(sock).error_code == "too_large"


def test_a_handshake_that_waits_costs_no_processor_time_and_may_still_end(secure):
    def seconds_used():
        times = Path(f"/proc/{secure.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return sum(map(int, times)) / os.sysconf("SC_CLK_TCK")

    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = secure.tls.wrap_bio(incoming, outgoing, server_hostname=secure.host)
    with contextlib.suppress(ssl.SSLWantReadError):
        client.do_handshake()
    with connect_plainly(secure) as sock:
        sock.sendall(outgoing.read(20))
        before = seconds_used()
        time.sleep(0.5)
        assert seconds_used() - before < 0.15
        sock.sendall(outgoing.read())
        assert sock.recv(1) == b"\x16", "a record of the handshake"
    wait_until(lambda: secure.metric("dimserve_connections") == 1, "it to let the client go")


def test_a_stop_answers_what_was_sent_and_closes_idle_connections_at_once(secure):
    with contextlib.ExitStack() as stack:
        unused, used, sent = (stack.enter_context(secure.connect()) for _ in range(3))
        shaking = stack.enter_context(connect_plainly(secure))
        shaking.sendall(b"\x16\x03\x01")
        used.sendall(GET)
        assert Response.read(used).status == 200
        sent.sendall(GET[:10])
        secure.process.send_signal(signal.SIGTERM)
        assert read_to_the_end(unused) == read_to_the_end(used) == b""
        sent.sendall(GET[10:])
        answer = Response.read(sent)
        assert (answer.json()["word"], answer.headers["Connection"]) == ("a", "close")
        assert secure.process.wait(PATIENCE) == 0


def test_a_reload_renews_the_certificate_and_keeps_the_connections(secure, pair, tmp_path):
    certificate, key = make_certificate(tmp_path, "second")
    secure.tls.load_verify_locations(certificate)
    with secure.connect() as old:
        shutil.copy(certificate, pair["certificate"])
        assert "is not the key of the first certificate" in secure.refuse_reload()
        with secure.connect() as sock:
            assert name_on(sock) == "first"

        shutil.copy(key, pair["key"])
        secure.reload()
        with secure.connect() as sock:
            assert name_on(sock) == "second"
        old.sendall(GET)
        assert Response.read(old).status == 200
    expiry = secure.metric("dimserve_certificate_expiry_timestamp_seconds")
    assert expiry == pytest.approx(time.time() + 30 * 86400, abs=3600)

    assert "`tls` is not applied" in secure.reload(tls=None)
    with secure.connect() as sock:
        assert name_on(sock) == "second"


def test_a_chain_is_sent_whole(sqlite, tmp_path, start_service):
    root, root_key = make_certificate(tmp_path, "root")
    extensions = tmp_path / "extensions"
    extensions.write_text("basicConstraints = CA:TRUE\nsubjectAltName = IP:127.0.0.1\n")
    chain, signer, key = b"", root, root_key
    for name in ("middle", "leaf"):
        own, own_key = make_certificate(tmp_path, name)
        signing = ["-CA", signer, "-CAkey", key, "-clrext", "-extfile", extensions]
        openssl("x509", "-in", own, *signing, "-out", f"{own}.signed")
        signer, key = Path(f"{own}.signed"), own_key
        chain = signer.read_bytes() + chain
    both = tmp_path / "both.pem"
    both.write_bytes(chain + key.read_bytes())
    service = start_service(database=sqlite.url, tls={"certificate": both, "key": both}, wait=False)
    service.tls = ssl.create_default_context(cafile=root)
    assert service.get("/health/live").status == 200


@pytest.mark.parametrize("command", ["check", "serve"])
def test_a_pair_that_cannot_be_used_is_explained(sqlite, pair, tmp_path, command):
    locked = tmp_path / "locked.key"
    openssl("pkey", "-in", pair["key"], "-aes128", "-passout", "pass:word", "-out", locked)
    for wrong, message in [
        ({"certificate": "absent.pem"}, "cannot read tls.certificate, absent.pem: No such file"),
        ({"key": tmp_path}, f"tls.key, {tmp_path}, must be a PEM file"),
        ({"certificate": pair["key"]}, "holds no certificate"),
        ({"key": pair["certificate"]}, "holds no private key"),
        ({"key": locked}, "without a passphrase"),
        ({"key": make_certificate(tmp_path, "other")[1]}, "is not the key of the first"),
    ]:
        settings = {"listen": "127.0.0.1:0", "database": sqlite.url, "tls": pair | wrong}
        result = run_dimserve(command, "-c", write_settings(tmp_path / "tls.conf", settings))
        assert result.returncode == 2, result
        assert message in result.stdout + result.stderr


def test_check_tells_how_long_the_certificate_lasts(sqlite, pair, tmp_path):
    path = write_settings(tmp_path / "tls.conf", {"database": sqlite.url, "tls": pair})
    result = run_dimserve("check", "-c", path)
    assert result.returncode == 0, result
    assert "valid for 29 more days" in result.stdout or "valid for 30 more" in result.stdout

    old = shutil.copy(pair["certificate"], tmp_path / "old.pem")
    openssl("x509", "-in", old, "-key", pair["key"], "-days", -1, "-out", pair["certificate"])
    result = run_dimserve("check", "-c", path)
    assert result.returncode == 1, result
    assert "FAILED: the certificate expired at 20" in result.stdout
