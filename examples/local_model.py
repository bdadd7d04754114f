"""A small real model on this machine, served by Ollama on loopback."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
from rich.console import Console
from rich.progress import track

from perdure.errors import PerdureError
from perdure.home import cache, locked
from perdure.hosting.programs import program
from perdure.hosting.server import free_port

_RECIPES = Path(__file__).with_name("models")
_CHUNK_BYTES = 1 << 22


@dataclass
class LocalModel:
    folder: str
    repository: str
    files: tuple[str, ...]
    size: str
    quantization: str
    converter: str = ""
    """A script that writes the weights as GGUF, for a model that Ollama cannot convert."""


MODELS = {
    "smollm2": LocalModel(
        folder="demo-model",
        repository="HuggingFaceTB/SmolLM2-1.7B-Instruct",
        files=("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"),
        size="3.4 GB",
        quantization="q8_0",
    ),
    "smollm3": LocalModel(
        folder="demo-model-smollm3",
        repository="HuggingFaceTB/SmolLM3-3B",
        files=("config.json", "tokenizer.json", "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"),
        size="6.2 GB, and 15 GB of disk while it is converted",
        quantization="q4_K_M",
        converter="smollm3_gguf.py",
    ),
}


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
def serving(name: str = "smollm2") -> Iterator[str]:
    """Serve the model while the block runs, and give its base URL."""
    if not (model := MODELS.get(name)):
        raise PerdureError(f'"{name}" is not a model that can be served here. The choices are: {", ".join(MODELS)}.')
    folder = cache() / model.folder
    folder.mkdir(exist_ok=True)
    if not (folder / "complete").exists():
        print(
            f"A small model will run here. Once, this downloads Ollama from conda-forge and\n"
            f"{model.repository} ({model.size}) from Hugging Face, into {cache()}.",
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
                if server.poll() is not None or not ((folder / "complete").exists() or _create(name, folder, run)):
                    raise PerdureError(f"Ollama could not serve the model. See {log.name}")
            yield f"http://{address}/v1"
        finally:
            server.terminate()
            server.wait()


def _create(name: str, folder: Path, run: Callable[..., bool]) -> bool:
    model, weights = MODELS[name], folder / "weights"
    files = [download(model.repository, file, weights) for file in model.files]
    print("Converting the model, which takes some minutes.", file=sys.stderr)
    if model.converter:
        _convert(_RECIPES / model.converter, weights)
        for file in files:
            file.unlink()
    shutil.copy(_RECIPES / f"{name}.Modelfile", folder / "Modelfile")
    if created := run("create", name, "--quantize", model.quantization, "-f", "Modelfile"):
        shutil.rmtree(weights)
        (folder / "complete").touch()
    return created


def _convert(script: Path, weights: Path) -> None:
    if not (uv := shutil.which("uv")):
        raise PerdureError("Converting this model needs uv on PATH. `make demo MODEL=smollm3` provides it.")
    if subprocess.run([uv, "run", "--quiet", "--script", script, weights, weights / "model.gguf"]).returncode:
        raise PerdureError(f"The weights in {weights} could not be converted. Check that the disk has room.")
