"""A small real model on this machine: SmolLM2-1.7B-Instruct, served by Ollama on loopback."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2
from rich.console import Console
from rich.progress import track

from perdure.errors import PerdureError
from perdure.home import cache, locked
from perdure.hosting.programs import program
from perdure.hosting.server import free_port

NAME = "smollm2"
_REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
_CHUNK_BYTES = 1 << 22


def download(repository: str, name: str, folder: Path) -> Path:
    """One file of a model on Hugging Face, unless it is there already."""
    target, partial = folder / name, folder / f"{name}.part"
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        url = f"{os.environ.get('HF_ENDPOINT', 'https://huggingface.co')}/{repository}/resolve/main/{name}"
        try:
            with httpx2.stream("GET", url, follow_redirects=True, timeout=300) as response, partial.open("wb") as file:
                chunks = int(response.raise_for_status().headers.get("content-length", 0)) // _CHUNK_BYTES + 1
                file.writelines(track(response.iter_bytes(_CHUNK_BYTES), name, chunks, console=Console(stderr=True)))
        except httpx2.HTTPError as error:
            raise PerdureError(f"Could not download {url}: {error}") from None
        partial.replace(target)
    return target


@contextmanager
def serving() -> Iterator[str]:
    """Serve the model while the block runs, and give its base URL."""
    folder = cache() / "demo-model"
    folder.mkdir(exist_ok=True)
    if not (folder / "complete").exists():
        print(
            f"No model is set, so a small one will run here. Once, this downloads Ollama from conda-forge and\n"
            f"{_REPOSITORY} (3.4 GB) from Hugging Face, into {cache()}.",
            file=sys.stderr,
        )
    ollama, address = program("ollama", "ollama * cpu*", from_path=False), f"127.0.0.1:{free_port()}"
    environment = os.environ | {"OLLAMA_HOST": address, "OLLAMA_MODELS": str(folder / "models"), "OLLAMA_NO_CLOUD": "1"}
    with (folder / "ollama.log").open("w") as log:

        def run(*arguments: str) -> bool:
            return not subprocess.run(
                [ollama, *arguments], env=environment, cwd=folder, stdout=log, stderr=log
            ).returncode

        server = subprocess.Popen([ollama, "serve"], env=environment, stdout=log, stderr=log, start_new_session=True)
        try:
            while server.poll() is None and not run("list"):
                time.sleep(0.3)
            with locked(folder / "lock"):
                if server.poll() is not None or not ((folder / "complete").exists() or _create(folder, run)):
                    raise PerdureError(f"Ollama could not serve the model. See {log.name}")
            yield f"http://{address}/v1"
        finally:
            server.terminate()
            server.wait()


def _create(folder: Path, run: Callable[..., bool]) -> bool:
    for name in _FILES:
        download(_REPOSITORY, name, folder / "weights")
    print("Converting the model, which takes a minute.", file=sys.stderr)
    shutil.copy(Path(__file__).with_name("Modelfile"), folder)
    if created := run("create", NAME, "--quantize", "q8_0", "-f", "Modelfile"):
        shutil.rmtree(folder / "weights")
        (folder / "complete").touch()
    return created
