"""What governs the work, and so outlasts the step that it came in: messages, denials and loaded skills."""

from perdure.protocol import prompts
from perdure.protocol.captions import call_label
from perdure.protocol.transcript import Entry, Reply, Result, Said, calls_of
from perdure.toolsets.skills import SKILL_TOOL

from .turns import is_answer, is_from_person

ANSWER_CHARS = 1500
"""How much stays of an answer that a follow-up may refer to."""


def is_message(entry: Entry) -> bool:
    """Whether it is kept word for word, for as long as there is room."""
    if isinstance(entry, Said):
        return is_from_person(entry) or bool(entry.lasting)
    return isinstance(entry, Reply) and entry.use == "recap"


def messages_in(step: list[Entry]) -> list[Entry]:
    return [_standing_alone(entry) for entry in step if isinstance(entry, Said) and is_message(entry)]


def ends_turn(step: list[Entry]) -> bool:
    return any(map(is_answer, step)) and any(isinstance(entry, Said) and entry.follow_up for entry in step)


def remains_of(steps: list[list[Entry]]) -> list[Entry]:
    """What stays of these steps once they are summarised."""
    return [entry for step in steps for entry in [*_recap(step), *_denials(step), *messages_in(step)]]


def skills_in(step: list[Entry]) -> dict[str, Result]:
    """The instructions that the step loaded. A file beside a skill is a result like any other."""
    loads = [call for entry in step for call in calls_of(entry) if call.tool == SKILL_TOOL]
    names = {call.id: str(call.arguments.get("name")) for call in loads if not call.arguments.get("file")}
    return {
        names[entry.call]: entry.model_copy(update={"note": ""})
        for entry in step
        if isinstance(entry, Result) and entry.ok and entry.call in names
    }


def _standing_alone(said: Said) -> Said:
    if not said.question:
        return said
    text = prompts.ANSWERED.format(question=said.question, text=said.text)
    return said.model_copy(update={"text": text, "question": ""})


def _recap(step: list[Entry]) -> list[Entry]:
    if not ends_turn(step):
        return []
    answer = "".join(entry.text for entry in step if isinstance(entry, Reply) and entry.use in ("partial", "step"))
    return [Reply(step=step[0].step, use="recap", text=prompts.shortened(answer, ANSWER_CHARS))]


def _denials(step: list[Entry]) -> list[Entry]:
    labels = {call.id: call_label(call.tool, call.arguments) for entry in step for call in calls_of(entry)}
    texts = [
        prompts.DENIAL.format(call=labels[entry.call], denial=entry.text)
        for entry in step
        if isinstance(entry, Result) and entry.outcome == "denied" and entry.call in labels
    ]
    return [Said(step=step[0].step, text=text, source="perdure", lasting="note") for text in texts]
