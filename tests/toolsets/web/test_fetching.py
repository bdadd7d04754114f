import gzip
import itertools
import ssl
import threading
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from perdure import hosts
from perdure.engine.calls.failures import is_transient
from perdure.errors import ToolError
from perdure.protocol.limits import MAX_FETCH_BYTES, MAX_FETCH_REDIRECTS
from perdure.toolsets.web import web_tools

TEXT = "text/plain"


async def failure(fetching):
    with pytest.raises(ToolError) as raised:
        await fetching
    return raised.value


async def test_a_redirect_is_followed_and_its_end_is_named(site):
    site.redirect("/", "new/page")
    site.put('<a href="next">Next</a>', path="/new/page")
    output = await site.fetch()
    assert output.text.strip() == f"[Next]({site.url}/new/next)"
    assert f"Redirected to {site.url}/new/page" in output.note


async def test_each_redirect_is_judged(site):
    site.redirect("/", f"http://127.0.0.1:{site.server_port}/inner")
    assert "127.0.0.1 is a private address" in str(await failure(site.fetch()))
    assert [request.path for request in site.requests] == ["/"]


@pytest.mark.parametrize("to", ["http://[broken/", "http://site.test:port/", "http://xn--/", "data:,hello"])
async def test_a_redirect_to_no_valid_url_is_a_plain_error(site, to):
    site.redirect("/", to)
    assert not is_transient(await failure(site.fetch()))


async def test_redirects_in_a_circle_end(site):
    site.redirect("/", "/")
    assert f"over {MAX_FETCH_REDIRECTS} redirects" in str(await failure(site.fetch()))


async def test_the_connection_goes_to_the_address_that_was_judged(site, names, monkeypatch):
    judge = hosts.addresses_of

    def judge_and_forget(*arguments):
        found = judge(*arguments)
        names.clear()
        return found

    monkeypatch.setattr(hosts, "addresses_of", judge_and_forget)
    assert await site.read("here", TEXT) == "here"
    assert site.requests[0].headers["Host"] == site.host


@pytest.fixture
def secure_site(site, tmp_path, monkeypatch):
    """Its certificate is trusted, and is for `site.test` alone."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=site.test")
    now, day, pem = datetime.now(UTC), timedelta(days=1), serialization.Encoding.PEM
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("site.test")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (file := tmp_path / "site.pem").write_bytes(certificate.public_bytes(pem) + secret)
    monkeypatch.setattr("httpcore2.default_ssl_context", lambda **_: ssl.create_default_context(cafile=file))
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(file)
    site.get_request = lambda: (context.wrap_socket((pair := site.socket.accept())[0], server_side=True), pair[1])
    site.url = f"https://{site.host}"
    return site


async def test_a_certificate_is_checked_against_the_name(secure_site):
    assert await secure_site.read("secure", TEXT) == "secure"


async def test_a_certificate_for_another_name_fails_for_good(secure_site, names):
    names["other.test"] = ["127.0.0.1"]
    error = await failure(web_tools(["other.test"])[0](f"https://other.test:{secure_site.server_port}/"))
    assert "certificate" in str(error)
    assert not is_transient(error)


async def test_no_login_or_cookie_is_sent(site, tmp_path, monkeypatch):
    (netrc := tmp_path / ".netrc").write_text("default login ada password lovelace")
    monkeypatch.setenv("NETRC", str(netrc))
    monkeypatch.setenv("HOME", str(tmp_path))
    await site.read("first", TEXT, Set_Cookie="session=1")
    await site.fetch()
    assert set(site.requests[-1].headers) == {"Host", "User-Agent", "Accept", "Accept-Encoding"}


async def test_a_machine_behind_a_proxy_fetches_names_that_it_cannot_look_up(site, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{site.server_port}")
    site.put("by proxy", TEXT, path="http://docs.example.test/a")
    assert (await web_tools([])[0]("http://docs.example.test/a")).text == "by proxy"


async def test_a_proxys_refusal_is_told_without_its_password(site, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://ada:lovelace@127.0.0.1:{site.server_port}")
    site.put("", path="docs.example.test:443", status=403)
    error = await failure(web_tools([])[0]("https://docs.example.test/"))
    assert f"through the proxy at http://127.0.0.1:{site.server_port} failed: 403" in str(error)
    assert not is_transient(error)


async def test_packed_content_is_unpacked(site):
    assert await site.read(gzip.compress(b"small"), TEXT, Content_Encoding="gzip") == "small"


async def test_the_limit_counts_unpacked_bytes(site):
    site.put(gzip.compress(b"a" * (MAX_FETCH_BYTES + 1), 1), TEXT, Content_Encoding="gzip")
    assert "too large" in str(await failure(site.fetch()))


async def test_content_that_is_packed_twice_is_refused(site):
    site.put(gzip.compress(gzip.compress(b"small")), TEXT, Content_Encoding="gzip, gzip")
    assert "not asked for" in str(await failure(site.fetch()))


async def test_content_that_says_it_is_too_large_is_not_waited_for(site):
    site.put("", TEXT, Content_Length=MAX_FETCH_BYTES + 1)
    assert "too large" in str(await failure(site.fetch()))


async def test_a_server_that_drips_for_ever_is_given_up(site, monkeypatch):
    monkeypatch.setattr("perdure.toolsets.web.fetching.MAX_FETCH_SECONDS", 0.3)
    site.put((b"a" for _ in itertools.count() if not threading.Event().wait(0.01)), TEXT)
    error = await failure(site.fetch())
    assert "took over 0.3 s" in str(error)
    assert not is_transient(error)


async def test_content_that_breaks_off_is_tried_again_and_never_passed_for_whole(site):
    site.put("half", TEXT, Content_Length=8)
    assert is_transient(await failure(site.fetch()))


@pytest.mark.parametrize(("status", "is_retried"), [(404, False), (403, False), (429, True), (503, True)])
async def test_a_status_is_told_with_the_servers_words_and_retried_if_it_may_pass(site, status, is_retried):
    site.put('{"error": "no such order"}', "application/json", status=status)
    error = await failure(site.fetch())
    assert str(status) in str(error)
    assert "no such order" in str(error)
    assert is_transient(error) == is_retried
