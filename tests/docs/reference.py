"""Writes the reference pages from the code: make docs"""

import json
import re
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer.main

from perdure import Agent
from perdure.agent import settings
from perdure.cli.app import app
from perdure.protocol import limits
from perdure.protocol.state import Timing
from tests.helpers import ROOT

NOTICE = "<!-- Written by `make docs`. Change the code, not this page. -->"
TABLES = {
    "[model]": settings.ModelSettings,
    "[budget]": settings.BudgetSettings,
    "[context]": settings.ContextSettings,
    "[guard]": settings.GuardSettings,
    "[tool.NAME]": settings.ToolSettings,
    "[mcp.NAME]": settings.McpSettings,
    "[delegate]": settings.DelegateSettings,
    "[memory]": settings.MemorySettings,
    "[[notify]]": settings.NotifySettings,
    "[slack]": settings.SlackSettings,
    "[code]": settings.CodeSettings,
    "[timing]": Timing,
    "[worker]": settings.WorkerSettings,
}


def table(heads, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, ["---"] * len(heads), *rows])


def choices_in(annotation):
    return next((get_args(each) for each in (annotation, *get_args(annotation)) if get_origin(each) is Literal), ())


def every_command():
    """By the words that are typed, such as `schedule add`."""
    found = {}
    for name, command in typer.main.get_command(app).commands.items():
        inner = getattr(command, "commands", {"": command})
        found |= {f"{name} {word}".strip(): each for word, each in inner.items()}
    return found


def commands():
    parts = [
        "# Commands",
        "Results go to standard output and the rest to standard error. Every command takes `--json`.",
    ]
    for name, command in every_command().items():
        given = [each for each in command.params if each.name != "as_json"]
        arguments = [each for each in given if each.param_type_name == "argument"]
        shown = {
            each.name: "|".join(choices_in(each.type_descriptor.annotation))
            or (each.metavar or each.name).upper().strip("[]")
            for each in arguments
        }
        usage = [shown[each.name] if each.required else f"[{shown[each.name]}]" for each in arguments]
        rows = [
            [f"`{shown.get(each.name) or ', '.join(each.opts)}`", each.help]
            for each in given
            if each.help and each.metavar != "ID"
        ]
        parts += [f"## {name}", f"`{' '.join(['perdure', name, *usage])}`", command.help]
        parts += [table(["Argument", "Meaning"], rows)] * bool(rows)
    return parts


def keys(model):
    rows = []
    for name, field in model.model_fields.items():
        if model is Agent and not field.description:
            continue  # A table, which has its own section.
        has_default = not (field.is_required() or field.default_factory or field.default in (None, "", [], {}))
        default = field.default if has_default else None
        choices = choices_in(field.annotation)
        meaning = field.description + (f" One of {', '.join(f'`{c}`' for c in choices)}." if choices else "")
        rows.append([f"`{name}`", "" if default is None else f"`{json.dumps(default, default=str)}`", meaning])
    return table(["Key", "Default", "Meaning"], rows)


def agent_file():
    parts = [
        "# The agent file",
        'Every key is optional, and paths are relative to the file. A duration is seconds, or a text such as `"15m"`.\n'
        "`[utility_model]`, `[embedding_model]` and `[[fallback_model]]` take the keys of `[model]`.",
        keys(Agent),
    ]
    return parts + [part for name, model in TABLES.items() for part in (f"## `{name}`", keys(model))]


def limit_list():
    found = re.findall(r'^(MAX_\w+) = .*\n"""(.*)"""', Path(limits.__file__).read_text(), re.MULTILINE)
    assert len(found) == sum(name.startswith("MAX_") for name in vars(limits))
    rows = [[f"{getattr(limits, name):,}", meaning] for name, meaning in found]
    return [
        "# Limits",
        "These are fixed. What you can set is in [the agent file](agent-file.md).",
        table(["At most", "Of what"], rows),
    ]


def pages():
    made = {"commands.md": commands(), "agent-file.md": agent_file(), "limits.md": limit_list()}
    return {ROOT / "docs/reference" / name: "\n\n".join([NOTICE, *parts]) + "\n" for name, parts in made.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
