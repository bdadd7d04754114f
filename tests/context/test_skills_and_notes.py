from types import SimpleNamespace

import pytest

from perdure.context.prompt import workspace_notes
from perdure.errors import ToolError
from perdure.toolsets.skills import find_skills, skill_loader
from tests.helpers import finished, notes

SKILL = "---\ndescription: How to refund\n---\nAsk first."


def write(path, text=SKILL):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
    return path


@pytest.mark.parametrize(
    ("front", "description"),
    [
        (
            "description: Refunds. Use when: a customer\n  asks for money\nlicense: MIT",
            "Refunds. Use when: a customer asks for money",
        ),
        ("description: Refunds, and\n  one more: returns", "Refunds, and one more: returns"),
        ("description: Refunds, as\nour rules say", "Refunds, as our rules say"),
        ("description:\n  Use when: repaying", "Use when: repaying"),
        ("description: Refunds\nupdated: 2026-25-12", "Refunds"),
        ("description: 2026-25-12", "2026-25-12"),
        ("description: Post to #refunds first", "Post to #refunds first"),
        ("description: Refunds # for now", "Refunds"),
        ("description: [beta] Refunds", "[beta] Refunds"),
        ("description: `refund` and more", "`refund` and more"),
        ('description: "Use when: repaying"\nhint: [a] [b]', "Use when: repaying"),
        ('description: "Refund" or "return"', '"Refund" or "return"'),
        ("description: >-\n  Use when:\n  repaying #1\nhint: a: b", "Use when: repaying #1"),
        ("description: >\n\tRefunds", "Refunds"),
        ('description: "Refunds \\ud800"', "Refunds \ufffd"),
        ("Description: Refunds", "Refunds"),
        ("description:Refunds", "Refunds"),
        ("  name: refunds\n  description: Refunds", "Refunds"),
        ("description: Refunds\nmore:\n" + "- " * 2000, "Refunds"),
        ("metadata:\n  description: Other\ndescription: Use when: repaying", "Use when: repaying"),
    ],
    ids=lambda text: text[:40],
)
def test_a_description_is_read_as_its_writer_meant_it(tmp_path, front, description):
    write(tmp_path / "refunds/SKILL.md", f"---\n{front}\n---\nAsk first.")
    assert [(s.name, s.description, s.body) for s in find_skills([tmp_path])] == [
        ("refunds", description, "Ask first.")
    ]


def test_skills_are_found_in_groups_and_in_any_case_but_not_inside_a_skill(tmp_path):
    for path in ("a/skill.md", "a/example/SKILL.md", "finance/b/SKILL.md"):
        write(tmp_path / path)
    assert [skill.name for skill in find_skills([tmp_path])] == ["a", "b"]


def test_a_linked_skill_is_read_with_the_files_beside_its_target_and_no_others(tmp_path):
    link(tmp_path / "skills/refunds/SKILL.md", write(tmp_path / "shared/refunds/SKILL.md"))
    link(tmp_path / "skills/loose/SKILL.md", write(tmp_path / "shared/loose.md"))
    write(tmp_path / "shared/refunds/list.md", "One, two.")
    write(tmp_path / "shared/private.txt", "Private.")
    load, context = skill_loader(lambda _: find_skills([tmp_path / "skills"])), SimpleNamespace(workspace=tmp_path)
    assert load(context, "loose").startswith("Ask first.")
    assert load(context, "refunds", "list.md") == "One, two."
    for name, file in [("refunds", "../private.txt"), ("loose", "private.txt")]:
        with pytest.raises(ToolError):
            load(context, name, file)


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda path: write(path, "No front matter."), "must start with"),
        (lambda path: write(path, "---\nname: b\ndescription:\n---\n"), "must start with"),
        (lambda path: write(path, "---\nname: a\ndescription: Other\n---\n"), 'also named "a"'),
        (lambda path: link(path, "gone.md"), "links to gone.md"),
        (lambda path: link(path, "SKILL.md"), "links to SKILL.md"),
    ],
)
def test_a_skill_that_is_left_out_is_named_and_harms_no_other(tmp_path, make, why):
    write(tmp_path / "a/SKILL.md")
    path, warnings = make(tmp_path / "b/SKILL.md"), []
    assert [skill.name for skill in find_skills([tmp_path], warnings.append)] == ["a"]
    assert [str(path) in warning and why in warning for warning in warnings] == [True]


@pytest.mark.parametrize("target", ["AGENTS.md", "CLAUDE.md", "project/docs/rules.md"])
def test_linked_notes_are_read(tmp_path, target):
    link(tmp_path / "project/AGENTS.md", write(tmp_path / target, "Use tabs."))
    assert workspace_notes(tmp_path / "project", 8000, pytest.fail) == "Use tabs."


@pytest.mark.parametrize("target", ["../private.txt", "gone.md", "AGENTS.md"])
def test_notes_that_link_to_another_file_or_to_none_are_left_out_and_named(tmp_path, target):
    write(tmp_path / "private.txt", "Private.")
    path, warnings = link(tmp_path / "project/AGENTS.md", target), []
    assert workspace_notes(tmp_path / "project", 8000, warnings.append) == ""
    assert str(path) in warnings[0]


async def test_the_runs_record_names_what_the_prompt_lacks(engine):
    write(engine.folder / ".agents/skills/dated/SKILL.md", "---\ndescription: Refunds\nupdated: 2026-25-12\n---\n")
    broken = write(engine.folder / ".agents/skills/broken/SKILL.md", "No front matter.")
    write(engine.folder / "AGENTS.md", "Use tabs. " * 2000)
    engine.model.replies("done")
    await engine.serve(tools=[], model={"context_window": 8000})
    await finished(run := await engine.submit())
    skill, too_long = [note for note in await notes(run) if note.startswith("warning")]
    assert "- dated: Refunds" in engine.model.requests[0].text
    assert f"{broken} is left out" in skill
    assert "AGENTS.md is too long" in too_long
