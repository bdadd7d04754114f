"""Skills in the SKILL.md convention: the prompt lists them, and a tool opens one when it is needed."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import structlog

from perdure.errors import ToolError
from perdure.models.messages import as_dict
from perdure.protocol.text import preview
from perdure.tools.tool import Tool, ToolContext, from_function

from .files import inside
from .text_file import NEWLINE, TextFile

WORKSPACE_SKILLS = Path(".agents/skills")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|$)", re.DOTALL)


@dataclass
class Skill:
    name: str
    description: str
    body: str
    folder: Path


def find_skills(folders: list[Path]) -> list[Skill]:
    """Of two with one name, the one in the earlier folder counts."""
    skills: dict[str, Skill] = {}
    for file in (file for folder in folders for file in [*folder.glob("SKILL.md"), *sorted(folder.glob("*/SKILL.md"))]):
        try:
            skill = _read(file)
            skills.setdefault(skill.name, skill)
        except (ToolError, OSError) as error:
            structlog.get_logger().warning("skill skipped", file=str(file), why=str(error))
    return list(skills.values())


def _read(file: Path) -> Skill:
    import yaml

    text = NEWLINE.sub("\n", TextFile.read(inside(file.parent.resolve(), file.name)).text)
    front = _FRONT_MATTER.match(text)
    try:
        fields = as_dict(yaml.safe_load(front[1])) if front else {}
    except yaml.YAMLError:  # Most often a colon in a description.
        fields = dict(re.findall(r"^(name|description): *(.+)", front[1] if front else "", re.MULTILINE))
    if not front or not fields.get("description"):
        raise ToolError("it needs front matter with a description")
    name, description = str(fields.get("name") or file.parent.name), str(fields["description"])
    return Skill(preview(name, 64), preview(description, 1024), text[front.end() :].strip(), file.parent.resolve())


def skill_loader(skills_of: Callable[[Path], list[Skill]]) -> Tool:
    def load_skill(context: ToolContext, name: str, file: str = "") -> str:
        """Read a skill's instructions or, with `file`, one of the files that they mention."""
        skills = {skill.name: skill for skill in skills_of(context.workspace)}
        if name not in skills:
            raise ToolError(f'There is no skill "{name}". The skills are: {", ".join(skills)}.')
        skill = skills[name]
        return TextFile.read(inside(skill.folder, file)).text if file else f"{skill.body}\n\n(In {skill.folder})"

    return from_function(load_skill, "read")
