"""`execute_code`: a Python script in pydantic-monty that calls the agent's tools.

The script runs up to its next call and is put away as a snapshot. The workflow then runs that call like any other,
and hands its result back. Running the same segment twice does no harm, since a script has no effects of its own.
"""

import base64
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pydantic_core

from perdure.agent.settings import CodeSettings
from perdure.masking import Secrets
from perdure.protocol.activities import CallOutcome
from perdure.protocol.state import CODE_TOOL, Script
from perdure.protocol.transcript import Action, Result
from perdure.protocol.values import Value
from perdure.store.runs import RunContext
from perdure.tools.gate import Gate
from perdure.tools.results import Output
from perdure.tools.tool import Tool, ToolContext, from_function

_MAX_PRINTED_BYTES = 1_000_000


class _Paused(Value):
    snapshot: str
    printed: str


def script_tool(settings: CodeSettings, gate_of: Callable[[RunContext], Gate], secrets: Secrets) -> Tool:
    def execute_code(context: ToolContext, code: str) -> CallOutcome | Output:
        """Run a Python script that calls your other tools as plain functions, such as read_file(path="a.txt").

        Use it for loops and for filtering, since only what it prints or ends with is shown to you. A tool that fails
        raises RuntimeError. The script has no files or network of its own, and few modules beyond json, re and math.
        """
        return _ScriptSegment(context, settings, gate_of(context.internals.run), secrets).run(code)

    return from_function(execute_code, "control", timeout_seconds=None)


@dataclass
class _ScriptSegment:
    context: ToolContext
    settings: CodeSettings
    gate: Gate
    secrets: Secrets

    def run(self, code: str) -> CallOutcome | Output:
        import pydantic_monty as monty

        transcripts, script = self.context.internals.run.transcripts, self.context.internals.call.script
        paused = _Paused.model_validate_json(transcripts.text(script.snapshot)) if script else None
        earlier = paused.printed if paused else ""
        printer = monty.CollectString(max(1, _MAX_PRINTED_BYTES - len(earlier)))
        limits = monty.ResourceLimits(
            max_feed_duration_secs=self.settings.timeout,
            max_memory=self.settings.max_memory_mb * 1_000_000,
            max_total_sleep_secs=self.settings.timeout,
        )
        try:
            with monty.Monty() as pool, pool.checkout(limits=limits) as session:
                if script and paused and script.feed:
                    at: Any = session.load_snapshot(base64.b64decode(paused.snapshot), print_callback=printer)
                    at = at.resume(self._value_of(script.feed))
                else:
                    at = session.feed_start(code, print_callback=printer)
                while not isinstance(at, monty.MontyComplete):
                    is_call = isinstance(at, monty.FunctionSnapshot) and not at.is_os_function
                    if is_call and self._names_a_tool(at.function_name):
                        return self._pause(at, earlier + printer.output, script.calls + 1 if script else 1)
                    at = at.resume_auto()
                value = at.output
        except monty.MontyError as error:
            trace = error.display() if isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError) else error
            return Output.failure(f"{earlier}{printer.output}{trace}", is_partly_done=bool(script))
        ending = "" if value is None else value if isinstance(value, str) else repr(value)
        text = f"{earlier}{printer.output}{ending}".strip()
        return Output(text, progress_key=text, note="" if text else "The script printed and returned nothing.")

    def _names_a_tool(self, name: str) -> bool:
        return name != CODE_TOOL and self._tool_name(name) in self.gate.tools

    def _tool_name(self, function: str) -> str:
        return next((name for name in self.gate.tools if name.replace("-", "_") == function), function)

    def _value_of(self, result: Result) -> Any:
        text = self.context.internals.run.transcripts.whole(result)
        if not result.ok:
            return {"exception": RuntimeError(f"{text} {result.note}".strip() if result.outcome == "unknown" else text)}
        return {"return_value": json.loads(text) if result.is_json else text}

    def _pause(self, at: Any, printed: str, number: int) -> CallOutcome | Output:
        if number > self.settings.max_calls:
            ended = f"{printed}The script was ended at its limit of {self.settings.max_calls} calls."
            return Output.failure(ended, is_partly_done=True)
        run, name = self.context.internals.run, self._tool_name(at.function_name)
        names = [*self.gate.tools[name].schema.get("properties", {}), *(f"argument_{n}" for n in range(len(at.args)))]
        given = pydantic_core.to_json(
            dict(zip(names, at.args, strict=False)) | at.kwargs, inf_nan_mode="strings", fallback=str
        )
        vetted = self.gate.vet(f"{self.context.call_id}.{number}", name, json.loads(given), self.context.workspace, run)
        paused = _Paused(snapshot=base64.b64encode(at.dump()).decode(), printed=self.secrets.scrub(printed))
        return CallOutcome(
            verdict="script",
            head=run.transcripts.append(run.head, [Action(step=run.step, at=time.time(), call=vetted.request)]),
            call=vetted.as_call(run.transcripts),
            script=Script(snapshot=run.transcripts.put_text(paused.to_json().decode()), calls=number),
        )
