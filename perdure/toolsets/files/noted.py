"""Results with a remark beside them."""

from perdure.protocol import prompts
from perdure.tools.results import Output


class _NotedText(str, Output):
    """Still the text, to Python code that calls the tool."""

    def __init__(self, text: str) -> None:
        Output.__init__(self, text, "done" if text.strip() else "empty", text if text.strip() else "")


def noted(text: str, notes: list[str]) -> str:
    """A read's result. The model is shown the notes after it, and a script gets the text alone."""
    if not notes:
        return text
    result = _NotedText(text)
    result.note = " ".join(notes if text.strip() else [prompts.NOTHING_FOUND, *notes])
    return result
