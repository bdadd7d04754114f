import os
import shutil
import socket
import subprocess

import pytest

from perdure.hosting.server import free_port
from perdure.testing import Stack, until
from tests.helpers import finished, page, pages

pytestmark = [pytest.mark.real, pytest.mark.skipif(not shutil.which("pgbouncer"), reason="needs pgbouncer on PATH")]

SETTINGS = """
[databases]
* = host=127.0.0.1 port={behind} user=perdure
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
"""


async def test_runs_complete_behind_pgbouncer_in_transaction_mode(postgres, stack, monkeypatch):
    def listens():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    (path := stack.folder / "pgbouncer.ini").write_text(
        SETTINGS.format(behind=postgres.port, port=(port := free_port()))
    )
    monkeypatch.setenv("PERDURE_STORE", postgres.new_database().replace(f":{postgres.port}/", f":{port}/"))
    stack.model.script = pages(8)
    with subprocess.Popen(["pgbouncer", "-q", *(["-u", "nobody"] if os.geteuid() == 0 else []), path]) as pooler:
        try:
            await until(listens)
            async with Stack(stack.folder, stack.model) as pooled:
                await pooled.serve(tools=[page])
                runs = [await pooled.submit() for _ in range(6)]
                assert [(await finished(run)).answer for run in runs] == ["done"] * 6
                stories = [await run.story() for run in runs]
        finally:
            pooler.kill()
    assert not [note for story in stories for step in story.steps for note in step.notes if note.kind == "retry"]
