"""A small real model on this machine, served by Ollama on loopback."""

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

NAME = "smollm3"
REPOSITORY = "HuggingFaceTB/SmolLM3-3B"
MODELFILE = Path(__file__).with_name("models") / f"{NAME}.Modelfile"
_CONVERTER = MODELFILE.with_name(f"{NAME}_gguf.py")
_FILES = ("config.json", "tokenizer.json", "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors")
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
    folder = cache() / f"demo-model-{NAME}"
    folder.mkdir(exist_ok=True)
    if not (folder / "complete").exists():
        print(
            f"A small model will run here. Once, this downloads Ollama from conda-forge and {REPOSITORY} (6.2 GB)\n"
            f"from Hugging Face, into {cache()}. It needs 15 GB of disk while it is converted, and then 2 GB.",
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
                has_weights = server.poll() is None and ((folder / "complete").exists() or _add_weights(folder, run))
                # At each start, so that a change to the template reaches weights that are here already.
                if not (has_weights and run("create", NAME, "-f", str(MODELFILE))):
                    raise PerdureError(f"Ollama could not serve the model. See {log.name}")
            yield f"http://{address}/v1"
        finally:
            server.terminate()
            server.wait()


def _add_weights(folder: Path, run: Callable[..., bool]) -> bool:
    if not (uv := shutil.which("uv")):
        raise PerdureError("Converting the model needs uv on PATH. `make demo` provides it.")
    weights = folder / "weights"
    files = [download(REPOSITORY, file, weights) for file in _FILES]
    print("Converting the model, which takes some minutes.", file=sys.stderr)
    if subprocess.run([uv, "run", "--quiet", "--script", _CONVERTER, weights, weights / "model.gguf"]).returncode:
        raise PerdureError(f"The weights in {weights} could not be converted. Check that the disk has room.")
    for file in files:
        file.unlink()
    (weights / "Modelfile").write_text("FROM ./model.gguf\n")
    if created := run("create", NAME, "--quantize", "q4_K_M", "-f", "weights/Modelfile"):
        shutil.rmtree(weights)
        (folder / "complete").touch()
    return created
