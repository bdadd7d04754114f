"""What the model is told of a value that it has made up."""

import re
from collections.abc import Iterable

from perdure.protocol import prompts
from perdure.protocol.transcript import calls_of
from perdure.store.runs import RunContext

from ..targets.finding import Target, scalars
from ..tool import Tool
from .lookups import likely_lookups


def refusal_of(invented: list[Target], listed: str, tool: Tool, tools: Iterable[Tool], run: RunContext) -> str:
    """A value with no source is refused once. If the model insists on it this is empty, and a person decides."""
    calls = (call for entry in run.transcripts.entries_back(run.head) for call in calls_of(entry))
    refused = [call.arguments for call in calls if call.tool == tool.name and call.refusal == "ungrounded"]
    if all(any(each.value in scalars(earlier.get(each.argument)) for earlier in refused) for each in invented):
        return ""
    named = dict.fromkeys(name for each in invented for name in tool.sources[each.argument] or ())
    lookups = ", ".join(named or likely_lookups(tool, tools, {each.argument for each in invented}))
    message = prompts.UNGROUNDED.format(values=listed, tools=lookups and prompts.LOOK_UP_WITH.format(tools=lookups))
    # Told this of a name, a small model repeats its guess.
    is_figure = any(not isinstance(each.value, str) or not any(map(str.isalpha, each.value)) for each in invented)
    return message + prompts.IF_COMPUTED * is_figure


def is_atom(value: object) -> bool:
    """Whether a lookup could have given it. A model writes sentences and dates itself."""
    return len(str(value).split()) == 1 and not re.match(r"\d{4}-\d\d-\d\d", str(value))


def refusal_of_guess(guessed: list[Target], listed: str, tool: Tool, tools: Iterable[Tool], run: RunContext) -> str:
    """Only a tool's first call is refused, and only if the best lookup is still untried."""
    made = {call.tool for entry in run.transcripts.entries_back(run.head) for call in calls_of(entry)}
    lookups = likely_lookups(tool, tools, {each.argument for each in guessed})
    if tool.name in made or not lookups or lookups[0] in made:
        return ""
    return prompts.UNGROUNDED.format(values=listed, tools=prompts.LOOK_UP_WITH.format(tools=", ".join(lookups)))
