"""Where a request and its key would go. No test here sends anything but to its own servers."""

import re
import select
import socket
import socketserver
import threading
import tomllib
from contextlib import contextmanager

import genai_prices
import pytest

from perdure import Agent, PerdureError
from perdure.agent.keys import is_local
from perdure.models.address import Address
from perdure.testing import ScriptedModel, error
from tests.helpers import ROOT
from tests.models.conversation import Conversation

ANTHROPIC = ("https://api.anthropic.com/v1", "anthropic", "ANTHROPIC_API_KEY")
OPENAI = ("https://api.openai.com/v1", "responses", "OPENAI_API_KEY")
DEEPSEEK = {"base_url": "https://api.deepseek.com", "api_key_env": "DEEPSEEK_API_KEY"}
CLAUDE = {"api": "anthropic"}


@pytest.fixture
def keys(model, monkeypatch):
    """Leaves only the keys that are named."""
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "PERDURE_MODEL"):
        monkeypatch.delenv(name)
    return lambda *names: [monkeypatch.setenv(f"{name}_API_KEY", "unused") for name in names]


def address_of_last(main, *fallbacks):
    agent = Agent(model=main, fallback_model=list(fallbacks))
    address = Address.of(agent.located(agent.all_models()[-1]))
    assert address.key_name in agent.key_names()
    return address.url, address.api, address.key_name


async def test_anthropics_key_alone_picks_anthropic_and_a_model_with_a_known_price(keys, endpoint):
    keys("ANTHROPIC")
    assert address_of_last({}) == ANTHROPIC
    default = await endpoint()
    assert default.name.startswith("claude-")
    assert default.has_price


def test_openais_key_or_any_url_keeps_auto_away_from_anthropic(keys, monkeypatch):
    keys("ANTHROPIC")
    assert address_of_last({"base_url": "http://127.0.0.1:1/v1"})[1:] == ("chat", "OPENAI_API_KEY")
    keys("OPENAI")
    assert address_of_last({}) == OPENAI
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    assert address_of_last({})[1:] == ("chat", "OPENAI_API_KEY")
    assert address_of_last(CLAUDE) == ANTHROPIC


def test_a_missing_key_for_anthropic_is_named(keys):
    keys("OPENAI")
    with pytest.raises(PerdureError, match="Set ANTHROPIC_API_KEY"):
        address_of_last(CLAUDE)


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/"])
def test_anthropics_url_may_be_written_with_or_without_its_version(keys, path):
    assert address_of_last(CLAUDE | {"base_url": f"http://127.0.0.1:1{path}"})[0] == "http://127.0.0.1:1/v1"


@pytest.mark.parametrize(
    ("main", "fallback", "address"),
    [
        (CLAUDE, {"name": "claude-haiku-5-5"}, ANTHROPIC),
        (CLAUDE, {"api": "responses"}, OPENAI),
        ({}, CLAUDE, ANTHROPIC),
        (DEEPSEEK, CLAUDE, ANTHROPIC),
        (DEEPSEEK, {"name": "other"}, ("https://api.deepseek.com", "chat", "DEEPSEEK_API_KEY")),
        (DEEPSEEK, {"api_key_env": "SPARE_API_KEY"}, ("https://api.deepseek.com", "chat", "SPARE_API_KEY")),
    ],
)
def test_a_fallback_shares_the_main_server_only_by_the_same_kind_of_api(keys, main, fallback, address):
    keys("OPENAI", "ANTHROPIC", "DEEPSEEK", "SPARE")
    assert address_of_last(main, fallback) == address


@pytest.mark.parametrize(
    "models",
    [
        (DEEPSEEK, {"api_key_env": "OPENAI_API_KEY"}),
        (DEEPSEEK, {"api_key_env": "ANTHROPIC_API_KEY"}),
        (CLAUDE, {"api_key_env": "OPENAI_API_KEY"}),
        ({}, {"api_key_env": "DEEPSEEK_API_KEY"}),
        ({"api_key_env": "ANTHROPIC_API_KEY"},),
    ],
)
def test_one_providers_key_never_goes_to_another_by_default(keys, models):
    keys("OPENAI", "ANTHROPIC", "DEEPSEEK")
    with pytest.raises(PerdureError, match=f"key in {models[-1]['api_key_env']} would go to"):
        address_of_last(*models)


ELSEWHERE = {"base_url": "https://models.example.com/v1"}
HERE = {"base_url": "http://localhost:4000/v1"}


@pytest.mark.parametrize(
    ("models", "is_sent"),
    [
        ([ELSEWHERE], False),
        ([ELSEWHERE | CLAUDE], False),
        ([ELSEWHERE, {"name": "other"}], False),
        ([ELSEWHERE | {"api_key_env": "OPENAI_API_KEY"}], True),
        ([ELSEWHERE | {"api_key_env": "OPENAI_API_KEY"}, ELSEWHERE], True),
        ([{"base_url": "https://eu.api.openai.com/v1"}], True),
        ([HERE], True),
        ([HERE, {"name": "other"}], True),
        ([HERE, {"base_url": "http://localhost:4001/v1"}], False),
        ([{}, HERE], False),
        ([{}, ELSEWHERE], False),
    ],
)
def test_a_key_goes_only_to_the_server_that_it_was_named_for(keys, models, is_sent):
    keys("OPENAI", "ANTHROPIC")
    agent = Agent(model=models[0], fallback_model=models[1:])
    assert bool(Address.of(agent.located(agent.all_models()[-1])).key) == is_sent


@pytest.mark.parametrize("role", ["fallback_model", "utility_model", "embedding_model"])
async def test_a_second_server_never_sees_the_key_of_the_first(model, endpoint, monkeypatch, role):
    monkeypatch.setenv("OPENAI_API_KEY", "for-the-first")
    with ScriptedModel() as second:
        settings = {"name": "scripted", "base_url": second.url}
        agent = Agent(**{role: [settings] if role == "fallback_model" else settings})
        for server, each in zip((model, second), agent.all_models(), strict=True):
            server.in_order(error(401))
            fault = await Conversation(await endpoint(agent.located(each))).fault()
    assert "for-the-first" in str(model.requests[0].headers)
    assert "for-the-first" not in str(second.requests[0].headers)
    assert "api_key_env" in str(fault)


def test_another_providers_key_does_not_follow_the_main_model_to_a_server_from_the_environment(keys, monkeypatch):
    keys("DEEPSEEK")
    monkeypatch.setenv("OPENAI_BASE_URL", ELSEWHERE["base_url"])
    with pytest.raises(PerdureError, match="key in DEEPSEEK_API_KEY would go to"):
        address_of_last({}, {"api_key_env": "DEEPSEEK_API_KEY"})


def snippets():
    for text in re.findall(r"(?ms)^```toml\n(.*?)^```", (ROOT / "docs/reference/models.md").read_text()):
        yield from (model for model in Agent(**tomllib.loads(text)).all_models() if model.name)


@pytest.mark.parametrize("settings", list(snippets()), ids=lambda settings: settings.name)
def test_the_manuals_models_are_current_in_the_catalogue_or_state_their_window(settings):
    url = settings.base_url or (ANTHROPIC if settings.api == "anthropic" else OPENAI)[0]
    if settings.context_window and (is_local(url) or re.search("azure|aliyuncs", url)):
        return  # The user's own names, and a provider that the catalogue lacks.
    known = genai_prices.calc_price(genai_prices.Usage(input_tokens=1), settings.name, provider_api_url=url).model
    assert not known.deprecated
    assert known.context_window


# Proxies

REMOTE = "http://model.invalid/v1"


@pytest.fixture
def proxy(model, monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return monkeypatch.setenv


@contextmanager
def socks_proxy_to(port):
    """Takes every connection to that port, whatever it asks for."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            for answer in (b"\5\0", b"\5\0\0\1\0\0\0\0\0\0"):
                self.request.recv(512)
                self.request.sendall(answer)
            with socket.create_connection(("127.0.0.1", port)) as onward:
                relay({self.request: onward, onward: self.request})

    def relay(sinks):
        """In one thread, so that no socket is closed under another that still reads it."""
        while data := (source := select.select(sinks, [], [])[0][0]).recv(65536):
            sinks[source].sendall(data)

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield f"socks5://127.0.0.1:{server.server_address[1]}"


async def test_a_socks_proxy_carries_the_request(model, talk, proxy):
    with socks_proxy_to(model.port) as url:
        proxy("ALL_PROXY", url)
        assert (await (await talk("ok", base_url=REMOTE)).ask()).text == "ok"


@pytest.mark.parametrize(("name", "scheme"), [("HTTP_PROXY", "http"), ("ALL_PROXY", "socks5"), ("ALL_PROXY", "socks")])
async def test_a_model_on_this_machine_is_reached_directly(talk, proxy, name, scheme):
    with ScriptedModel() as gateway:
        proxy(name, f"{scheme}://127.0.0.1:{gateway.port}")
        assert (await (await talk("ok")).ask()).text == "ok"
    assert not gateway.requests


async def test_a_fault_names_the_proxy_without_its_password(model, talk, proxy):
    proxy("HTTP_PROXY", f"http://me:hunter2@127.0.0.1:{model.port}")
    said = str(await (await talk(error(502), base_url=REMOTE)).fault())
    assert f"through the proxy at http://127.0.0.1:{model.port}" in said
    assert "hunter2" not in said


async def test_a_proxy_that_does_not_speak_socks_is_named(talk, proxy):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(512)
            self.request.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        proxy("ALL_PROXY", f"socks5://127.0.0.1:{server.server_address[1]}")
        fault = await (await talk("ok", base_url=REMOTE)).fault()
    assert fault.kind == "unreachable"
    assert "proxy" in str(fault)


async def test_a_proxy_of_an_unknown_kind_is_refused_at_the_start(endpoint, proxy):
    proxy("ALL_PROXY", "socks4://127.0.0.1:1")
    with pytest.raises(PerdureError, match="ALL_PROXY"):
        await endpoint(base_url=REMOTE)
