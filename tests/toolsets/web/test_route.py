"""Verdicts alone: nothing here connects."""

import httpx2
import pytest

from perdure.errors import ToolError
from perdure.toolsets.web.route import Route, route_to

PUBLIC = "93.184.215.14"


def route(url, *allow_hosts):
    return route_to(httpx2.URL(url), list(allow_hosts))


@pytest.mark.parametrize(
    "host",
    "127.0.0.1 127.1 2130706433 0x7f.1 0.0.0.0 10.0.0.5 100.64.0.1 169.254.0.7 224.0.0.1 site.test "
    "[::1] [fd00::1] [::ffff:10.0.0.5] [64:ff9b::7f00:1] [2002:7f00:1::]".split(),
)
def test_a_private_address_is_refused_however_it_is_written(host):
    with pytest.raises(ToolError, match="is a private address"):
        route(f"http://{host}/", "*")


def test_one_private_address_among_a_names_addresses_refuses_it(names):
    names["mixed.test"] = [PUBLIC, "10.0.0.5"]
    with pytest.raises(ToolError, match="is a private address"):
        route("https://mixed.test/")


@pytest.mark.parametrize("host", ["10.0.0.5:8080", "[fd00::1]:8080", "site.test"])
def test_a_refusal_names_the_setting_that_lifts_it(host):
    with pytest.raises(ToolError) as refusal:
        route(f"http://{host}/")
    assert f'"{host}" to allow_hosts' in str(refusal.value)
    assert route(f"http://{host}/", host).connect_to


def test_allowing_one_port_allows_no_other():
    with pytest.raises(ToolError, match="Refused"):
        route("http://10.0.0.5:7233/", "10.0.0.5:8080")


def test_a_public_name_needs_no_setting_and_gives_the_address_that_was_judged(names):
    names["xn--bcher-kva.test"] = [PUBLIC]
    assert route("https://bücher.test/") == Route([PUBLIC])


@pytest.mark.parametrize(
    ("url", "why"),
    [
        ("file:///notes.txt", "starts with https://"),
        ("ftp://site.test/", "starts with https://"),
        ("site.test/page", "starts with https://"),
        ("https://bank.test@site.test/", "user name"),
        ("http://site.test:0/", "no port"),
        ("http://site.test:65616/", "no port"),
        ("http://unknown.test/", "was not found"),
    ],
)
def test_a_url_that_cannot_be_fetched_says_why(url, why):
    with pytest.raises(ToolError, match=why):
        route(url, "site.test")


@pytest.mark.parametrize("host", ["10.0.0.5", "site.test", "wiki", "db.internal", "db.internal.", "%31%30.0.0.5"])
def test_a_proxy_is_no_way_to_a_private_host(host, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "proxy.test:3128")
    with pytest.raises(ToolError, match="Refused"):
        route(f"http://{host}/", "*")


def test_a_proxy_gets_a_private_name_that_is_allowed(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "proxy.test:3128")
    assert route("http://wiki/", "wiki") == Route(["wiki"], "http://proxy.test:3128")


def test_no_proxy_is_followed(names, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", "near.test")
    names["near.test"] = [PUBLIC]
    assert route("https://near.test/") == Route([PUBLIC])


def test_no_setting_allows_temporal(monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", "10.0.0.5:7233")
    with pytest.raises(ToolError, match="Temporal"):
        route("http://10.0.0.5:7233/", "10.0.0.5")
