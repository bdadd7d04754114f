"""Skills in the SKILL.md convention: the prompt lists them, and a tool opens one when it is needed."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from perdure.errors import ToolError
from perdure.models.messages import as_dict
from perdure.protocol.text import clean, preview
from perdure.protocol.values import Json
from perdure.tools.targets import no_targets
from perdure.tools.tool import Tool, ToolContext, from_function

from .text_file import NEWLINE, TextFile

SKILL_TOOL = "load_skill"
WORKSPACE_SKILLS = Path(".agents/skills")
_FRONT_MATTER = re.compile(r"\s*(?:<!--.*?-->\s*)?---[ \t]*\n(.*?)\n(?:---|\.\.\.)[ \t]*(?:\n|$)", re.DOTALL)


@dataclass
class Skill:
    name: str
    description: str
    body: str
    folders: list[Path]
    """Where its files are: beside the SKILL.md and, if that links to another, beside that one."""


def any_case(name: str) -> str:
    """A glob for the name, which macOS and Windows would find however it is spelt. It also finds a broken link."""
    return "".join(f"[{character.upper()}{character.lower()}]" for character in name)


def read_markdown(path: Path) -> str:
    if path.is_symlink() and not os.path.exists(path):  # noqa: PTH110
        raise ToolError(f"It links to {path.readlink()}, which is not there.")
    return NEWLINE.sub("\n", TextFile.read(path).text)


def find_skills(folders: list[Path], warn: Callable[[str], None] = lambda _: None) -> list[Skill]:
    """Of two with one name, the one in the earlier folder counts. What is left out is told to `warn`."""
    skills: dict[str, Skill] = {}
    for file in (file for folder in folders for file in _skill_files(folder)):
        try:
            skill = _read(file)
            first = skills.setdefault(skill.name, skill)
            if first.body != skill.body:
                raise ToolError(f'The skill in {first.folders[0]} is also named "{skill.name}".')
        except (ToolError, OSError) as error:
            warn(f"{file} is left out. {error}")
    return list(skills.values())


def _skill_files(folder: Path) -> list[Path]:
    """The folder may be a skill, hold skills, or hold groups of them."""
    own, held, grouped = (sorted(folder.glob("*/" * depth + any_case("SKILL.md"))) for depth in range(3))
    skills = {file.parent for file in own + held}  # A SKILL.md deep inside a skill is one of its examples.
    return own + held + [file for file in grouped if skills.isdisjoint(file.parents)]


def _read(file: Path) -> Skill:
    text = read_markdown(file)
    front = _FRONT_MATTER.match(text)
    if not front or not (description := _field(front[1], "description")):
        raise ToolError('It must start with a line "---", then "description: …", then "---" again.')
    name, target = _field(front[1], "name") or file.parent.name, file.resolve()
    folders = [file.parent.resolve(), *([target.parent] if target.name.upper() == "SKILL.MD" else [])]
    return Skill(preview(clean(name), 64), preview(clean(description), 1024), text[front.end() :].strip(), folders)


def _field(front: str, key: str) -> str:
    """People write prose here. Where YAML would refuse it for a colon, or cut it at "#12", it counts as written."""
    lines = re.search(rf"^{key}[ \t]*:(.*(?:\n(?![\w-]+[ \t]*:|#).*)*)", front, re.MULTILINE | re.IGNORECASE)
    written = lines[1].strip() if lines else ""
    if written[:1] in "\"'|>" or not re.search(r"\s#\S", written):
        for source in (front, f"{key}:{lines[1]}" if lines else ""):
            if isinstance(value := _yaml(source).get(key), str):
                return value.strip()
    return re.sub(r"\A[|>][+-]?\s", "", written).strip()


def _yaml(text: str) -> Json:
    import yaml

    with suppress(yaml.YAMLError, RecursionError, ValueError):
        return as_dict(yaml.load(text, yaml.BaseLoader))  # All values stay text, so no date can be wrong.
    return {}


def skill_loader(skills_of: Callable[[Path], list[Skill]]) -> Tool:
    def load_skill(context: ToolContext, name: str, file: str = "") -> str:
        """Read a skill's instructions or, with `file`, one of the files that they mention."""
        skills = {skill.name: skill for skill in skills_of(context.workspace)}
        if name not in skills:
            raise ToolError(f'There is no skill "{name}". The skills are: {", ".join(skills)}.')
        skill = skills[name]
        if not file:
            return f"{skill.body}\n\n(In {skill.folders[-1]})"
        for folder in skill.folders:
            if (path := Path(os.path.realpath(folder / file))).is_relative_to(folder) and path.exists():
                return TextFile.read(path).text
        raise ToolError(f"The skill has no file {file}. What lies outside its folder cannot be opened.")

    return from_function(load_skill, "read", name=SKILL_TOOL, targets=no_targets, untrusted=True)
