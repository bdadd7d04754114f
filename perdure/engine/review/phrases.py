"""What an answer's wording gives away: a call that it only announces, or a change that it claims. English only."""

import re
from collections.abc import Collection, Iterable

_TAIL_CHARS = 2000
_CODE = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_SENTENCE_END = re.compile(r"(?<=[.!?:])\s+|\n+")
_INTENT = (
    r"\b(?:(?:I|we)(?:['’]ll| will| shall| need to| must| should|(?:['’]m| am|['’]re| are) going to)|let me|let['’]s)"
    r"(?: (?:now|first|then|next|also|just|need to|have to|go ahead and|proceed (?:to|with|by)|try to|start by))*"
    r" (?:call|use|run|try|retry|check|look|search|find|read|open|fetch|get|list|write|edit|update|create|proceed|"
    r"{verbs})(?:ing)?\b"
)
_OFFER = re.compile(r"\?|\b(?:if|once|when|unless|tomorrow|next time|from now on|in (?:the )?future)\b", re.IGNORECASE)
_DONE = r"\b(?:(?:has|have) been|I have|I['’]ve|is|are|successfully)(?: now| \w+ly)? (?:{participles})\b"
_SYNONYMS = {
    "write": ("write|save|create|copy", "written|saved|created|copied"),
    "edit": ("edit|change|update|replace|set", "edited|changed|updated|replaced|set"),
}
"""For a tool's verb: how people ask for it, and how a model says that it is done."""


def tools_named(text: str, tools: Collection[str]) -> list[str]:
    """In the order of the text. A name that is also a plain word counts only in quotes."""
    found = re.findall(r"""(?<=[`"])[\w-]+(?=[`"(])|[\w-]*_[\w-]+""", text)
    return [word for word in found if word in tools]


def announces_call(answer: str, tools: Collection[str]) -> bool:
    """Whether it writes out a call, says that it will call a tool by name, or ends with what it is about to do."""
    tail = answer[-_TAIL_CHARS:].strip()
    known = "|".join(map(re.escape, tools))
    as_json = rf'\{{\s*"(?:name|tool)"\s*:\s*"(?:{known})"\s*,\s*"(?:arguments|parameters)"\s*:'
    as_last_line = rf"^`*(?:{known})\(.*\)\W*\Z"
    if re.search(f"{as_json}|{as_last_line}", tail, re.MULTILINE):
        return True
    intent = re.compile(_INTENT.format(verbs="|".join(map(_verb, tools))), re.IGNORECASE)
    sentences = list(filter(str.strip, _SENTENCE_END.split(_CODE.sub("", tail))))
    telling = [each for each in sentences if tools_named(each, tools)] + sentences[-1:]
    return any(intent.search(each) and not _OFFER.search(each) for each in telling)


def claimed_tool(task: str, answer: str, tools: Iterable[str]) -> str | None:
    """The tool whose work the task asks for, as in "Refund it", and the answer reports: "It has been refunded"."""
    for tool in tools:
        verb = _verb(tool)
        asked, done = _SYNONYMS.get(verb, (verb, rf"{verb}\w?e?d"))
        is_asked = re.search(rf"(?:^|[.,:;!] |\b(?:and|then|please) )(?:{asked}) ", task, re.IGNORECASE)
        if is_asked and re.search(_DONE.format(participles=done), answer[-_TAIL_CHARS:], re.IGNORECASE):
            return tool
    return None


def _verb(tool: str) -> str:
    return re.escape(re.split(r"[_-]", tool)[0])
