"""The prompt that Ollama renders from our Modelfile, against SmolLM3's own chat template."""

import json
import re

import httpx2
import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from examples import local_model
from perdure.home import cache

pytestmark = pytest.mark.real

LEVEL = {"type": "string", "description": 'How "bright".', "enum": ["off", "dim"]}
PARAMETERS = {"type": "object", "required": ["level"], "properties": {"level": LEVEL}}
TOOLS = [{"name": name, "description": "Set it.", "parameters": PARAMETERS} for name in ("set_lamp", "set_fan")]
SYSTEM, TASK = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Dim both."}
CALLS = [{"function": {"name": tool["name"], "arguments": {"level": "dim"}}} for tool in TOOLS]
STEPS = [
    {"role": "assistant", "content": "", "tool_calls": CALLS},
    {"role": "tool", "content": "Dimmed."},
    {"role": "tool", "content": '{"fan": 1}'},
    {"role": "assistant", "content": "Both are dim."},
    {"role": "user", "content": "Thanks."},
]


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def as_written(message):
    """The model's template takes a call as the text that the model wrote."""
    calls = [each["function"] for each in message.get("tool_calls", [])]
    texts = [
        f'<tool_call>\n{{"name": "{c["name"]}", "arguments": {compact(c["arguments"])}}}\n</tool_call>' for c in calls
    ]
    return message | {"content": message["content"] + "".join(texts)}


def by_its_own_template(messages, tools):
    """With the settings of `transformers`, whose `generation` blocks only mark what to train on."""
    source = local_model.download(local_model.REPOSITORY, "chat_template.jinja", cache() / "smollm3").read_text()
    source = source.replace("{% generation %}", "{% if true %}").replace("{% endgeneration %}", "{% endif %}")
    template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(source)
    return template.render(
        messages=list(map(as_written, messages)),
        xml_tools=list(map(compact, tools)),
        enable_thinking=False,
        add_generation_prompt=True,
        strftime_now=lambda _: "TODAY",
    )


@pytest.mark.parametrize(
    "messages, tools", [([SYSTEM, TASK], TOOLS), ([SYSTEM, TASK, *STEPS], TOOLS), ([TASK], TOOLS), ([SYSTEM, TASK], [])]
)
def test_they_are_the_same_but_for_the_form_of_the_date(smollm_url, messages, tools):
    offered = [{"type": "function", "function": tool} for tool in tools]
    body = {
        "model": local_model.NAME,
        "messages": messages,
        "tools": offered,
        "stream": False,
        "_debug_render_only": True,
    }
    reply = httpx2.post(smollm_url.removesuffix("/v1") + "/api/chat", json=body, timeout=300).raise_for_status().json()
    rendered = re.sub(r"\d{4}-\d\d-\d\d", "TODAY", reply["_debug_info"]["rendered_template"])
    assert rendered == by_its_own_template(messages, tools)
