"""Whether a model can call a tool. Its server may answer well, and yet garble or drop the tools in its template."""

import asyncio
from typing import Literal

from perdure.errors import PerdureError
from perdure.masking import masked_preview
from perdure.models.endpoint import Endpoint
from perdure.models.faults import Fault
from perdure.models.messages import Completion, ModelMessage, ToolSpec
from perdure.models.schemas import Checker, simplify
from perdure.protocol import prompts
from perdure.tools.repairs import BrokenArguments, parse_arguments
from perdure.tools.tool import tool

_TRIES = 2
_MESSAGES = [ModelMessage("system", prompts.IDENTITY), ModelMessage("user", "Dim the lamp in the kitchen.")]
_REMEDY = 'Choose a model that is trained to call tools, mend its chat template, or set api = "text" under [model].'


@tool
def set_lamp(room: str, level: Literal["L0_off", "L1_dim", "L2_bright"]) -> None:
    """Set the lamp of a room."""  # Only a model that is shown the schema can know the levels.


async def try_a_call(endpoint: Endpoint, seconds: float) -> str:
    """Raises `PerdureError` if it makes no right one, and `TimeoutError` if one try takes that long."""
    spec = ToolSpec(name=set_lamp.name, description=set_lamp.description, parameters=simplify(set_lamp.schema))
    for _ in range(_TRIES):
        try:
            async with asyncio.timeout(seconds):
                _, done = await endpoint.complete([spec], _MESSAGES, lambda _: None)
            problem = _problem(done)
        except Fault as fault:
            if fault.kind not in ("rejected", "mistake"):
                raise
            problem = str(fault)
        if not problem:
            return f"{endpoint.name} makes one, with a required argument and a choice from a list"
    raise PerdureError(f"{endpoint.name} made no right call in {_TRIES} tries: {problem.rstrip('.')}. {_REMEDY}")


def _problem(done: Completion) -> str:
    if not done.calls:
        return f'it only said "{masked_preview(done.text, 200)}"' if done.text else "its reply was empty"
    call, checker = done.calls[0], Checker(set_lamp.schema)
    if call.name != set_lamp.name:
        return f'it called "{masked_preview(call.name, 80)}", and was offered only {set_lamp.name}'
    try:
        arguments = checker.coerce(parse_arguments(call.arguments, []), [])
    except BrokenArguments as error:
        return f"its arguments {error}"
    problems = checker.problems(arguments)
    return f"its arguments were wrong: {masked_preview('; '.join(problems), 200)}" if problems else ""
