import json
from urllib.parse import urlencode

import pytest

from perdure.client.starting import check_id
from perdure.client.triggers.reading import check_hook, name_conversation, read_body
from perdure.protocol.state import RunInput
from perdure.store.triggers import Hook
from tests.intake.github import RULES

BODY = {
    "action": "opened",
    "issue": {"number": 7, "title": "Zoë + {x} & 100%", "body": None, "labels": [{"name": "bug"}]},
}


def hook_of(task="{issue.title}", **rules):
    check_hook(hook := Hook(agent="a", input=RunInput(task=task), **RULES | rules))
    return hook


def read(task="{issue.title}", body=None, event="issues", **rules):
    return read_body(hook_of(task, **rules), event, body or json.dumps(BODY).encode())


@pytest.mark.parametrize(
    ("template", "task"),
    [
        ("Fix {{{issue.number}}}: { issue.title }", "Fix {7}: Zoë + {x} & 100%"),
        ("[{issue.body}]", "[]"),
        ("{comment.body || issue.title}", "Zoë + {x} & 100%"),
        ("{issue.labels[*].name} {_event}", '["bug"] issues'),
        ("Look{issue.assignee.login || ''}", "Look"),
    ],
)
def test_holes(template, task):
    assert read(template).task == task


@pytest.mark.parametrize("saved", ["utf-8-sig", "utf-16", "form"])
def test_a_body_reads_the_same_however_it_was_saved_or_sent(saved):
    text = json.dumps(BODY, ensure_ascii=False, indent=2).replace("\n", "\r\n")
    assert read(body=urlencode({"payload": text}).encode() if saved == "form" else text.encode(saved)) == read()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"task": "{issue.user.login}"}, "its body has no issue.user.login"),
        ({"task": "{issue.body}"}, "the task that it makes is empty"),
        ({"conversation": "{issue.body}"}, "its issue.body is empty"),
        ({"body": b"a=1"}, "not JSON"),
        ({"body": b"[" * 100_000}, "not JSON"),
        ({"body": b"[]"}, "has no issue.title"),
        ({"when": "issue.title > `1`"}, "does not fit its body"),
        ({"when": "contains(sender.name, 'x')"}, "does not fit its body"),
        ({"body": json.dumps({"issue": {"title": "x" * 300_000}}).encode()}, "over the limit of 256,000"),
    ],
)
def test_a_body_that_makes_no_task_has_a_cause(given, cause):
    assert (found := read(**given)).state == "failed"
    assert cause in found.cause


def test_the_filter_comes_before_the_holes_and_a_ping_never_passes():
    assert read("{missing}", when="action == 'closed'").state == read(event="ping").state == "filtered"
    assert read(when="_event == 'issues' && contains(issue.labels[*].name, 'bug')").state == "waiting"


@pytest.mark.parametrize(
    ("given", "why"),
    [
        ({"when": 'sender.type != "Bot"'}, '"Bot" would be read as a field'),
        ({"when": "action == opened"}, "Write a text as 'opened'"),
        ({"when": "draft != true"}, '"true" would be read as a field'),
        ({"when": "amount > 100"}, "not valid JMESPath"),
        ({"when": "action == \u2018opened\u2019"}, "not valid JMESPath"),
        ({"task": "{issue title}"}, "not valid JMESPath"),
        ({"task": "Fix {{ issue.title }}"}, "with single braces: {issue.title}"),
        ({"task": "Fix {issue"}, "a lone {"),
        ({"conversation": "issue.number"}, "names no field"),
        ({"trust": ["issue.body"]}, "which the template lacks"),
        ({"secret_env": "whsec_abc"}, "the name of a variable"),
    ],
)
def test_a_rule_that_would_not_do_what_it_seems_to_is_refused(given, why):
    with pytest.raises(ValueError, match=why):
        hook_of(**given)


def test_conversations_have_ids_of_their_own():
    keys = ["a/b", "a-b", "a b", "é", "ü", "x" * 500, "x" * 501, "../.."]
    names = {name_conversation("t" * 64, key) for key in keys}
    assert len(names) == len(keys)
    for each in names:
        check_id(f"{each}+rehearsal@12345678")
