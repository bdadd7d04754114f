"""Making a run's own workspace before the run opens: copied from `workspace_from`, and then `prepare`d.

A crash leaves the folder whole or absent, and `prepare` running for the next worker to attach to. If its end was never
seen, it runs again, in a fresh folder if Perdure made that.
"""

import asyncio
import os
import time
from dataclasses import replace

from perdure.errors import NotHappened, OutcomeUnknown, PerdureError
from perdure.home import is_locked, remove
from perdure.hosting.folders import Mark, RunFolder
from perdure.masking import mask
from perdure.protocol import prompts
from perdure.protocol.commands import Stop
from perdure.protocol.state import Call, RunState
from perdure.protocol.text import command_line
from perdure.protocol.transcript import Happening, Said
from perdure.snapshots.copying import own_paths
from perdure.snapshots.sources import fill_from_source
from perdure.store.runs import RunContext
from perdure.threads import in_thread
from perdure.tools.running import call_any

from .attempt import Retry
from .runtime import AgentRuntime

_LOOK_SECONDS = 0.25
_QUICK_SECONDS = 1
_ENDING_SECONDS = 10
"""By then the workflow has ended by itself, if it was stopped before it could be opened."""
_SHOWN_CHARS = 1500


async def make_own_workspace(runtime: AgentRuntime, run: RunContext, execution: str) -> None:
    agent = runtime.agent
    if agent.has_own_workspaces and (run.mode != "rehearsal" or agent.workspace_from or agent.prepare):
        await _OwnWorkspace(runtime, run, execution).make()


async def replace_lost_workspace(runtime: AgentRuntime, run: RunContext, state: RunState, execution: str) -> None:
    """Someone may have tidied it away between two turns."""
    try:
        if await in_thread(_is_lost, runtime, run):
            await make_own_workspace(runtime, run, execution)
            state.record(Happening(what="warning", text="its workspace was gone, and has been made afresh"))
            state.record(Said(text=prompts.NEW_WORKSPACE, source="perdure", lasting="note"))
    except PerdureError as error:
        await in_thread(runtime.store.commands.refuse_all, run.uid, f"the run cannot go on. {error}")
        raise


def _is_lost(runtime: AgentRuntime, run: RunContext) -> bool:
    """Whether the run had a folder from Perdure, and that is gone or has yet to be made whole again."""
    if not (runtime.agent.has_own_workspaces and runtime.store.folders.has(family := run.transcripts.family)):
        return False
    mark = (folder := RunFolder(runtime.agent.workspace_of(run.origin))).mark()
    return not folder.path.is_dir() or (mark.family == family and not mark.is_ready)


class _OwnWorkspace:
    def __init__(self, runtime: AgentRuntime, run: RunContext, execution: str) -> None:
        """`execution` is the workflow's. A `resume` starts another, and so tries a failed `prepare` again."""
        self._runtime, self._run, self._execution = runtime, run, execution
        self._agent, self._preparing = runtime.agent, runtime.toolbox.preparing
        # A rehearsal's copy is made later, from this.
        self._context = runtime.toolbox.context(replace(run, mode="real"), Call(id="prepare", tool="prepare"), {})
        self._folder = RunFolder(self._context.workspace)
        self._scratch = self._context.internals.scratch = self._folder.beside("prepare")

    async def make(self) -> None:
        """Raises `PerdureError`."""
        began = time.monotonic()
        try:
            said = await self._see_prepared() if await call_any(self._begin) else None
            if (time.monotonic() > began + _QUICK_SECONDS or self._was_just_ended()) and await self._is_stopped():
                raise Retry("It was stopped while its workspace was being made.", _ENDING_SECONDS)
            if said is not None:
                await call_any(self._end, said)
        except OSError as error:
            raise PerdureError(f"Cannot make the workspace {self._folder.path}: {error.strerror}.") from None

    def _begin(self) -> bool:
        """Gives whether `prepare` has been launched, and has yet to be seen to its end."""
        if self._is_given():
            return False
        with self._folder.held():
            mark, ending = self._own_mark(), self._ending()
            if mark.is_ready and self._folder.path.is_dir():
                return False
            has_ended = ending == "0" or (ending and mark.execution == self._execution)
            if self._preparing and (has_ended or is_locked(self._scratch / "lock")):
                return True
            remove(self._scratch)
            self._renew(mark)
            mark.is_ready, mark.execution = not self._preparing, self._execution
            self._folder.set_mark(mark)
            if self._preparing:
                self._preparing.launch(self._context)
            return not mark.is_ready

    def _is_given(self) -> bool:
        """Whether the folder is there, and nothing is to be done in it."""
        is_first = self._run.id == self._run.origin and (self._agent.workspace_from or self._agent.prepare)
        return self._folder.path.is_dir() and not (is_first or self._folder.mark().family)

    def _own_mark(self) -> Mark:
        """What an earlier run with this id has left is used as it is, and goes with this one."""
        family, path, earlier = self._run.transcripts.family, self._folder.path, self._folder.mark()
        if earlier.family == family:
            return earlier
        self._check_room()
        mark = earlier.model_copy(update={"family": family}) if path.exists() else Mark(family=family)
        self._runtime.store.folders.add(family, path)
        self._folder.set_mark(mark)
        return mark

    def _check_room(self) -> None:
        if os.path.lexists(path := self._folder.path) and self._agent.workspace_from:
            raise PerdureError(f"{path} is there already, and workspace_from needs a new folder. Use another id.")

    def _renew(self, mark: Mark) -> None:
        """While the copy is made or has failed, the mark claims no folder, since a person may make one there."""
        path, draft = self._folder.path, self._folder.beside("draft")
        if mark.is_made:
            remove(path)
            mark.is_made = mark.is_ready = False
            self._folder.set_mark(mark)
        self._check_room()
        if not os.path.lexists(path):
            remove(draft)
            fill_from_source(self._agent, draft, path, own_paths(self._runtime.store))
            self._check_room()
            mark.is_made = True
            self._folder.set_mark(mark)
            draft.rename(path)

    async def _see_prepared(self) -> str:
        assert self._preparing
        output = asyncio.create_task(self._preparing.output(self._context))
        try:
            while not (await asyncio.wait([output], timeout=_LOOK_SECONDS))[0]:
                if await self._is_stopped():
                    self._context.stopped.set()
            return self._runtime.secrets.scrub(output.result())
        except (NotHappened, OutcomeUnknown, FileNotFoundError) as error:  # Or another attempt has seen its end.
            return str(error)
        finally:
            output.cancel()

    async def _is_stopped(self) -> bool:
        return isinstance(await in_thread(self._runtime.store.runs.halt_of, self._run.uid), Stop)

    def _end(self, said: str) -> None:
        with self._folder.held():
            if not (mark := self._folder.mark()).is_ready and self._ending() != "0":
                again = command_line("resume", self._run.id)
                raise PerdureError(f"`prepare` failed:\n{mask(said)[-_SHOWN_CHARS:]}\nTo try it again: {again}")
            self._folder.set_mark(mark.model_copy(update={"is_ready": True}))
            remove(self._scratch)

    def _was_just_ended(self) -> bool:
        return self._ending() == "stopped" and (self._scratch / "ended").stat().st_mtime > time.time() - _ENDING_SECONDS

    def _ending(self) -> str:
        return (self._scratch / "ended").read_text() if (self._scratch / "ended").exists() else ""
