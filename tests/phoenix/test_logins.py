"""TLS, Basic and Negotiate, against Avatica's own guards."""

from urllib.parse import quote

from changes import update
from servers import run_dimserve


def basic_url(items, odd, password, trusted=True):
    url = items.url_at(odd.basic_port).replace("//", f"//{odd.user}:{quote(password, safe='')}@")
    return f"{url}?tls=true" + (f"&ca={odd.certificate}" if trusted else "")


def check_reads_and_writes(service, key):
    assert service.row("dim_item", id=1)["NAME"] == "item 1"
    service.apply(update("item", id=key, name="let in"))
    assert service.row("dim_item", id=key)["NAME"] == "let in"


def complaint(url, env=None):
    result = run_dimserve("check", "--database", url, env=env)
    assert result.returncode == 1, result
    return result.stdout + result.stderr


def test_basic_authentication_over_tls(items, odd, start):
    service = start(basic_url(items, odd, odd.password))
    check_reads_and_writes(service, 2001)
    assert "w0rd" not in service.log + service.get("/health").text


def test_a_wrong_password_and_an_unknown_certificate_are_named(items, odd):
    said = complaint(basic_url(items, odd, "mistyped"))
    assert "password" in said
    assert "mistyped" not in said

    said = complaint(basic_url(items, odd, odd.password, trusted=False))
    assert "certificate" in said
    assert "w0rd" not in said


def test_negotiate_needs_a_ticket(items, odd, kerberos, start):
    url = f"{items.url_at(odd.negotiate_port)}?auth=negotiate"
    assert "ticket" in complaint(url, kerberos.variables)
    kerberos.log_in("dimserve")
    check_reads_and_writes(start(url, env=kerberos.variables), 2002)
