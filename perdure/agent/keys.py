"""Where a server is, and which servers a key is for, so that it is sent to no other."""

import ipaddress
import re
from urllib.parse import urlsplit

_HOSTS = {
    "ANTHROPIC": r"anthropic\.com",
    "AZURE": r"azure\.com|azure-api\.net",
    "DASHSCOPE": r"aliyuncs\.com",
    "DEEPSEEK": r"deepseek\.com",
    "GEMINI": r"googleapis\.com",
    "GOOGLE": r"googleapis\.com",
    "GROQ": r"groq\.com",
    "MISTRAL": r"mistral\.ai",
    "MOONSHOT": r"moonshot\.(ai|cn)",
    "OPENAI": r"openai\.com",
    "OPENROUTER": r"openrouter\.ai",
    "TOGETHER": r"together\.(ai|xyz)",
    "XAI": r"x\.ai",
}


def providers_of(key_name: str) -> set[str]:
    return set(key_name.upper().split("_")) & _HOSTS.keys()


def is_foreign(key_name: str, url: str) -> bool:
    """Whether the variable is named after a provider, and the URL is not that provider's."""
    hosts = "|".join(_HOSTS[provider] for provider in providers_of(key_name))
    return bool(hosts and not re.search(rf"(^|\.)({hosts})$", host_of(url)))


def is_same_server(url: str | None, other: str | None) -> bool:
    return bool(url and other) and len({urlsplit(str(each).lower())[:2] for each in (url, other)}) == 1


def host_of(url: str) -> str:
    return urlsplit(url).hostname or ""


def is_loopback(url: str) -> bool:
    try:
        return (ip := ipaddress.ip_address(host_of(url))).is_loopback or ip.is_unspecified
    except ValueError:
        return f".{host_of(url)}".endswith(".localhost")


def is_local(url: str) -> bool:
    """Whether the server is on this machine or a private network."""
    try:
        return not ipaddress.ip_address(host_of(url)).is_global
    except ValueError:
        return bool(re.fullmatch(r"[^.]+|.*\.(localhost|local|lan|internal|svc)", host_of(url)))
