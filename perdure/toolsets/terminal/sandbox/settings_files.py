"""The user's settings for package managers: copies with no logins for commands, and the indexes that they name."""

import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from perdure.hosts import is_pattern
from perdure.masking import mask

from ..confinement.repositories import text_of
from .programs import paths_in


class _Manager(NamedTuple):
    programs: str
    files: str
    """Relative ones are in the home folder."""
    variables: str
    main_setting: str
    """Matches a setting that takes the place of the usual index."""
    usual_hosts: str


_PYPI = "pypi.org files.pythonhosted.org"
_MANAGERS = (
    _Manager(
        "pip pip3 python3",
        "/etc/pip.conf /etc/xdg/pip/pip.conf .pip/pip.conf .config/pip/pip.conf",
        "PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_FIND_LINKS",
        r"(pip_)?index[-_]url",
        _PYPI,
    ),
    _Manager(
        "uv",
        "/etc/uv/uv.toml .config/uv/uv.toml",
        "UV_DEFAULT_INDEX UV_INDEX_URL UV_INDEX UV_EXTRA_INDEX_URL",
        r"(uv_)?index[-_]url|uv_default_index|default\s*=\s*true",
        _PYPI,
    ),
    _Manager("npm pnpm", ".npmrc", "NPM_CONFIG_REGISTRY", r"(npm_config_)?registry", "registry.npmjs.org"),
    _Manager("yarn", ".yarnrc .yarnrc.yml", "", r"registry|npmRegistryServer", "registry.yarnpkg.com"),
    _Manager("cargo", ".cargo/config.toml .cargo/config", "", r"replace-with", "index.crates.io static.crates.io"),
    _Manager("go", ".config/go/env", "GOPROXY", r"goproxy", "proxy.golang.org sum.golang.org"),
    _Manager("conda mamba micromamba", ".condarc .mambarc", "", r"channel_alias", "conda.anaconda.org"),
    _Manager("mise", ".config/mise/config.toml", "", "", ""),
)
_MOVED_BY = {".config": "XDG_CONFIG_HOME", ".cargo": "CARGO_HOME"}
_NAMED_BY = ("PIP_CONFIG_FILE", "UV_CONFIG_FILE", "NPM_CONFIG_USERCONFIG")
_UNWANTED = re.compile(
    r"(?i)token|passw|auth|secret|key\b|keyfile|credential|client.cert|(?<!go)proxy[\"']?\s*[=:\s]|cache.?dir|^\s*cache\b"
)
_LOGIN = re.compile(r"(?<=://)[^\s/]*@|/t/[\w-]{8,}(?=/)|\?[^\s\"']*=[^\s\"']*")
_NAMES_A_FILE = re.compile(r"(?i)\s*(\S*(cert|cafile|cainfo|ssl_verify|find-links|index-url|constraint)\b|\S*file://)")
_URL = re.compile(r"https?://([\w.-]+(?::\d+)?|\[[\da-fA-F:]+\](?::\d+)?)")


def settings_files(environment: Mapping[str, str], home: Path) -> Iterator[tuple[Path, str]]:
    """Where each belongs in the sandbox, and its text with no login, proxy or cache folder."""
    for name in [name for manager in _MANAGERS for name in manager.files.split()] + _named(environment):
        if text := text_of(_source(name, environment, home)):
            yield home / name, without_logins(text)


def without_logins(text: str) -> str:
    lines = (_LOGIN.sub("", line) for line in text.splitlines() if not line.lstrip().startswith(("#", ";")))
    return "".join(f"{line}\n" for line in lines if _is_wanted(line))


def files_named_in(text: str, home: Path) -> list[Path]:
    return [path for line in text.splitlines() if _NAMES_A_FILE.match(line) for path in paths_in(line, home)]


def package_indexes(environment: Mapping[str, str], home: Path) -> list[str]:
    """The hosts that the installed package managers would ask."""
    found: list[str] = []
    environment = {name.upper(): value for name, value in environment.items()}
    for manager in _MANAGERS:
        if not manager.usual_hosts:
            continue
        prefix = manager.programs.split()[0].upper()
        names = manager.files.split() + _named({k: v for k, v in environment.items() if k.startswith(prefix)})
        texts = [text_of(_source(name, environment, home)) for name in names]
        texts += [f"{name}={environment[name]}" for name in manager.variables.split() if environment.get(name)]
        text = without_logins("\n".join(texts))
        found += [re.sub(r":(80|443)$", "", host.lower()) for host in _URL.findall(text)]
        is_installed = any(shutil.which(each, path=environment.get("PATH")) for each in manager.programs.split())
        is_replaced = re.search(rf"(?im)^\s*({manager.main_setting})\b", text)
        usual = manager.usual_hosts.split()
        found += usual if usual[0] in found or (is_installed and not is_replaced) else []
    return list(filter(is_pattern, dict.fromkeys(found)))


def _is_wanted(line: str) -> bool:
    """A heading stays, or its settings would fall under the one before."""
    is_heading = bool(re.fullmatch(r"\s*\[[^=]*\]\s*", line))
    return is_heading or (mask(line) == line and not _UNWANTED.search(re.sub(r"\w+://[^\s\"']*", "", line)))


def _named(environment: Mapping[str, str]) -> list[str]:
    return [value for name, value in environment.items() if name.upper() in _NAMED_BY and value.startswith("/")]


def _source(name: str, environment: Mapping[str, str], home: Path) -> Path:
    top, _, rest = name.partition("/")
    moved = environment.get(_MOVED_BY.get(top, ""))
    return Path(moved, rest) if moved else home / name
