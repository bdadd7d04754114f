"""Everything that Perdure itself says to a model, apart from the tools' own descriptions and results."""

import re

# The system prompt

IDENTITY = "You are an agent that completes a task with tools."
TOOL_USE = (
    "Do not guess what a tool can tell you, and do not answer before the facts are in. "
    "Repeat a call only if its result may have changed. "
    "When you are done, reply with the answer and no call."
)
WORKSPACE = "You work on {system}, and paths are relative to your workspace."
NOTES_CUT = "\n[AGENTS.md goes on, but is too long to show here.]"
PLAN_FIRST = "Start by making a plan with update_plan. Finish early if the goal is met."
CITE = (
    "Each result starts with the label of its call, such as [3.1]. In your answer, put that label in every sentence "
    "that states a figure or a key fact. For a figure that you computed, show the sum and cite its inputs: "
    '"12 + 30 = 42 [1.1][2.1]".'
)
CONFIRM = "Confirm each key fact with a second, different tool where there is one."
OUTPUT = "Your final answer must be JSON alone, valid against this schema:\n{schema}"
SKILLS = "Skills, which load_skill opens when one fits the task:\n{index}"
MCP_INSTRUCTIONS = "The MCP server {server} says of its tools:\n{text}"
MCP_INSTRUCTIONS_CUT = "\n[It goes on, but is too long to show here.]"
PROFILE = "The user's preferences:\n{memories}"
RECALLED = "Memories from earlier runs, which may be out of date:\n{memories}"
DATE = "Date: {date}."
VOLATILE = DATE + " Model: {model}."

DELEGATE = "Give a task to another agent, which sees only `task`. Calls in one reply run side by side. The agents:"
DELEGATE_TO_COPY = "With no `agent`, it goes to a helper that has your tools."

# For models without function calling

TEXT_TOOLS = """Reply with one JSON object and nothing else. To call a tool:
{{"tool": "name", "arguments": {{"argument": "value"}}}}
To give your final answer:
{{"answer": "..."}}
The tools:
{tools}"""
TEXT_RESULT = "Result of {tool}:\n{text}"
TEXT_UNPARSED = 'that was not one JSON object with either "tool" and "arguments", or "answer"'

# For models on rails

FINAL_ANSWER = "Give the user your answer, in a sentence or two. Only when all of the request is done."
MARKED_RESULT = "{tool} returned:\n{text}"
MARKED_FAILURE = "{tool} failed:\n{text}"
CUE_NEXT = "My request was: {task}\n\nMake the next call for it. Only if all of it is done, call final_answer."
CUE_MEND = 'In "thought", say in one short sentence which tool mends this error. Then make that call.'
REPEATS = "it repeated a call that has already worked. Call final_answer with what you have"
TOO_LONG = "it was cut off at its length limit, and must be shorter"

# Around results

NOTHING_FOUND = "Nothing was found."
DONE = "Done."
CLIPPED = '\n[… {hidden:,} of {chars:,} characters are not shown. Use read_result(call="{call}") to page or search …]\n'
SHORTENED = "[… {hidden:,} characters are not shown …]"
STUB = '[{chars:,} characters, starting "{start}". read_result(call="{call}") opens them.]'
LINES_SHOWN = "[This is lines {first:,}-{last:,} of {total:,}.{go_on}]"
IMAGE = "[image {number}]"
IMAGES_OF_RESULTS = "These are the images that the calls returned, in order."
IMAGE_STUB = '[An image is not shown here. read_result(call="{call}") shows it.]'
IMAGE_WITHHELD = "[There is an image here that you cannot see, since this model does not take it. Do not guess at it.]"
ATTACHED_IMAGE = "[Attached: {name}]"
ATTACHED_DOCUMENT = '[Attached: {name}. read_result(call="{name}") opens it.]'
NOT_UTF_8 = "Some of it is not UTF-8, and is shown as \ufffd. read_file reads a file in any encoding."
ENCODING_GUESSED = "[Read as {encoding}, which is a guess. If the text looks wrong, ask for a copy saved as UTF-8.]\n"
BINARY = "The result is {size:,} bytes of binary data, which cannot be shown."
REUSED = "This is the result of the same call a moment ago. It was not run again."
TWIN = "This call was in the reply twice. It ran once, at its first place."
TRY_ANOTHER_WAY = "{tool} has failed {times} times in a row. Try another way."
STALL_WARNING = "Your last {steps} steps brought nothing new. Change your approach or answer, or the run will halt."
STAGE_CHECK = "A stage is done. Check it briefly against the goal before you go on."
NOT_RUN = "Not run: {why}."
HOLDS_SECRET = "Not run: the arguments hold the value of one of this worker's secrets. Do it without that value."
HOLDS_NUL = "Not run: the arguments hold a NUL character, which cannot be passed on. Write it as an escape."
HOLDS_MARKER = (
    "Not run: the arguments hold a note that stands for text which was not shown to you, so that text would be lost. "
    "Read the missing part, or change only the part that you saw."
)
HOLDS_MASK = (
    "Not run: [masked] stands for a secret that was hidden from you, and it would replace the real value. "
    "Leave that line as it is, and change only the other lines."
)
UNGROUNDED = "Not run: {values} has no source. Look it up first{tools}, then call again with what it returns."
IF_COMPUTED = " If you computed it, repeat this call, and a person will check it."
LOOK_UP_WITH = " with a tool such as {tools}"
INTERRUPTED = "Interrupted before it finished."
UNANSWERED = "The run was interrupted here. It is not known whether this call ran."
UNKNOWN_EFFECT = "It is not known whether this call took effect. Check before you repeat it."
MAY_HAVE_HAPPENED = "It may have taken effect all the same. Check before you repeat it."
PARTLY_DONE = "The calls that it had made stand. Check before you repeat them."
KILLS_WORKER = "The worker was lost each time this call ran, so it was given up."
DENIED = "{who} denied this call, so it did not run. {reason}"
EDITED = "{who} changed the arguments to {arguments} before it ran."
RESOLVED = "{who} confirmed that this happened."
SKIPPED = "{who} chose to skip this call. " + UNKNOWN_EFFECT
NO_ANSWER = "No answer was given. Go on with your best judgement."
NOT_APPROVED_IN_TIME = DENIED.format(who="The deadline", reason="Nobody answered within {time}. Do not work around it.")
NOT_ANSWERED_IN_TIME = "No answer came within {time}. Go on with your best judgement, and do not ask again."
NO_EVENT = 'The event "{key}" did not come in time.'
STOPPED_WAITING = "The call ran, but its wait for an event was interrupted."
DONE_BEFORE = "This was already done{when}, so it was not done again."
FIRST_CALL = " That call had the arguments {arguments}, and gave:\n{result}"
UNKNOWN_BEFORE = (
    "Not run: this was already tried{when}, and it is not known whether that took effect. "
    "A person must check. Do not work around it."
)
NO_KEY = "Not run: the tool could not make its key from these arguments. {error}"
REHEARSED = (
    "This is a rehearsal, so the call was only noted. Go on as if it had worked, and do not repeat it. "
    "The above stands for its result: copy that exactly where you need it."
)
PUT_OFF = "Put off until the rehearsal's reads have been looked at again."
ANSWER_FOLLOWS = "The answer is in the message below."
CROSSED = "The user has not seen this question, and wrote the message below meanwhile. Ask again if it is still open."
UNVERIFIED = "This answer did not pass the specialist's own review."
DELIVERED = "It has delivered these files to the user: {names}."
SLEPT = "Slept."
WOKEN = "Woken early by a message."
NO_BUDGET_TO_SHARE = "Too little budget is left to delegate. Do it yourself or answer."

# Between steps

BRIDGE = "Noted."
GO_ON = "Go on."
PERSON_CALLED = "{who} took over and ran {tool} with {arguments}. The result:\n{result}"
ANSWERED = 'You asked "{question}" and the user answered: {text}'
FINISHED = "A person ended that task, and gave this answer in your place: {answer}"
TODAY = "The date is now {date}."
LAST_FIRING = "For reference only: this task last completed in the run of {time}, whose answer was:\n{answer}"
UNVERIFIED_THEN = "That answer did not pass its review."
NOT_ATTACHED = "It also delivered files that cannot be opened here: {names}."
NEW_WORKSPACE = "The workspace was gone, and has been made afresh. None of your earlier changes is in it."
FORKED = "This run is a fork. The original went on from here, and these calls of it are not undone:\n{calls}"
FORK_RESTORED = "Only what they did to the workspace's files has been put back, unless someone changed it since."
FORK_NOT_RESTORED = "These files were not put back: {paths}"
MORE_CALLS = "- {calls} of {tool}"
PINNED = "Pinned, and binding for the rest of the task: {text}"
UNDONE_ONLY = "What {what} did to the workspace's files was taken back, except under `kept`. Other changes stand."
UNDONE = (
    "The workspace's files were put back as they were after step {step}, except those under `kept`. "
    "Read a file again before you rely on it."
)
DISCARDED = "(This reply could not be used.)"
REASK = "Your last reply could not be used: {problem}. Nothing was run. Try again."
NO_PLAN = "it did not start with update_plan"
CONTINUE = "Your reply was cut off. Continue from exactly where it stopped, without repeating anything."
CLOSING = (
    "The run must end here: {cause}. You can call no more tools. "
    "Say what has been done and found so far, what is left, and how you advise to go on."
)

# Compaction

PINS = "Pinned, and binding for the whole task:\n{pins}"
SUMMARY = "Summary of your earlier steps:\n{summary}"
PLAN = "Your current plan:\n{plan}"
LOADED_SKILL = "The skill {name}, which you loaded, still applies:\n{text}"
NEXT_REQUEST = "That request is answered. The next one:"
DENIAL = "You called {call}. {denial}"
SET_ASIDE = 'Some steps are left out here, up to step {last}. read_result opens their results, as in call="{last}.1".'
SUMMARISE = (
    "You keep an agent's running summary. Merge the new steps into it. Keep findings with their exact figures and "
    "call labels, what the user asked or stated, decisions, calls already made, and open points. "
    "Reply with the summary alone, in under {words} words."
)
SUMMARISE_INPUT = "Task: {task}\n\n{summary}\n{steps}\n\nWhat has been done and found so far? Give each figure exactly."
EARLIER_TASK = "{task}\nThe request before it, which is answered: {earlier}"
EXTRACT_PINS = (
    "List the hard constraints in these messages: numbers that must hold, prohibitions and must-haves. "
    'Reply with a JSON array such as [{{"text": "the budget is 5,000 at most", "step": 2}}], '
    "with at most {most} items, or []."
)

# Review

REFLECT = (
    "Check your answer once before it counts. Did you get its facts from tools? Does it answer what was asked? "
    "Did you ignore a failure or a contradiction? If something is wrong, go back to work. "
    "Otherwise give the answer again, in full."
)
NUDGE = "If a tool can help, make the next tool call for this task, and write nothing else"
NUDGE_NAMED = "If it can help, call {tool} now for this task, and write nothing else"
NUDGE_NO_REPEAT = ". Do not repeat a call that has worked or was denied. If no call is needed, give the answer."
NUDGE_DOUBT = "Your call to {tool} may or may not have taken effect. Do not repeat it. Check with a tool, or say so."
OBJECTION = "Your answer was not accepted:\n{objections}\nMend this, with tools if needed, then answer again in full."
COMPARE = (
    "You check an agent's answer against what its tools returned. Object if the answer states something that the "
    "observations contradict or do not support, or if a key fact rests on one tool although another of its tools "
    'could confirm it. Reply with JSON alone: {"ok": true} or {"ok": false, "objection": "..."}.'
)
COMPARE_INPUT = "Task: {task}\n\nTools: {tools}\n\nObservations:\n{observations}\n\nAnswer:\n{answer}"


def shortened(text: str, max_chars: int) -> str:
    """The start of the text and `SHORTENED`. If it was shortened before, the count covers both cuts."""
    if len(text) <= max_chars:
        return text
    opening, _, closing = SHORTENED.partition("{hidden:,}")
    chars = len(text)
    if marker := re.search(rf"{re.escape(opening)}(\d[\d,]*){re.escape(closing)}\Z", text):
        text, chars = text[: marker.start()], marker.start() + int(marker[1].replace(",", ""))
    start = text[: max(0, max_chars - len(SHORTENED.format(hidden=chars)))]
    return start + SHORTENED.format(hidden=chars - len(start))
