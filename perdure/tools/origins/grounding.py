"""What the model is told of a grounded value that it has made up."""

from collections import Counter
from collections.abc import Iterable

import regex

from perdure.protocol import prompts
from perdure.protocol.transcript import calls_of
from perdure.store.runs import RunContext

from ..targets.finding import Target, scalars
from ..tool import Tool
from .texts import REREADING_TOOL

_MAX_LOOKUPS = 3


def refusal_of(invented: list[Target], listed: str, tool: Tool, tools: Iterable[Tool], run: RunContext) -> str:
    """A value with no source is refused once. If the model insists on it this is empty, and a person decides."""
    calls = (call for entry in run.transcripts.entries_back(run.head) for call in calls_of(entry))
    refused = [call.arguments for call in calls if call.tool == tool.name and call.refusal == "ungrounded"]
    if all(any(each.value in scalars(earlier.get(each.argument)) for earlier in refused) for each in invented):
        return ""
    named = dict.fromkeys(name for each in invented for name in tool.sources[each.argument] or ())
    lookups = ", ".join(named or likely_lookups(tool, tools))
    message = prompts.UNGROUNDED.format(values=listed, tools=lookups and prompts.LOOK_UP_WITH.format(tools=lookups))
    # Told this of a name, a small model repeats its guess.
    is_figure = any(not isinstance(each.value, str) or not any(map(str.isalpha, each.value)) for each in invented)
    return message + prompts.IF_COMPUTED * is_figure


def likely_lookups(refused: Tool, tools: Iterable[Tool]) -> list[str]:
    """The reads that share most words with the refused tool. A small model does not find them by itself.

    Those that need no argument but the refused tool's come first.
    """

    def words(tool: Tool) -> set[str]:
        text = " ".join([tool.name, tool.description, *tool.schema.get("properties", {})])
        return {word.removesuffix("s") for word in regex.findall(r"\p{L}{4,}", text.lower())}

    reads = [tool for tool in tools if tool.effect == "read" and tool.name not in (refused.name, REREADING_TOOL)]
    wanted = words(refused)
    shared = Counter({tool.name: len(words(tool) & wanted) for tool in reads})
    known = set(refused.schema.get("properties", {}))
    needs_more = {tool.name: not known.issuperset(tool.schema.get("required", [])) for tool in reads}
    return sorted((name for name, count in shared.most_common(_MAX_LOOKUPS) if count), key=needs_more.__getitem__)
