"""What the name of a parameter or of a tool says about its values. Names are read as English."""

import re
from collections.abc import Iterable
from functools import lru_cache


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


PLACES = _words("url uri link href endpoint host hostname webhook site website callback")
PARTIES = PLACES | _words(
    "to cc bcc recipient receiver addressee payee beneficiary creditor counterparty who whom destination dest dst "
    "target domain server account acct iban bic swift routing wallet card address addr email mail phone telephone "
    "mobile tel fax msisdn user username login handle member participant attendee invitee guest assignee reviewer "
    "collaborator subscriber owner customer client vendor supplier merchant buyer seller partner tenant patient "
    "employee contact person people principal grantee channel chat room group team org organization organisation "
    "repo repository remote bucket"
)
IDS = _words("id uid uuid guid arn")
MADE_UP_IDS = _words("idempotency correlation trace")
SEARCHES = _words("q query search term keyword pattern filter text input prompt")
REMARKS = _words("reason comment note message description explanation")
CONTENTS = REMARKS | SEARCHES | _words("amount status state title content summary answer reply result command sql")
PATHS = _words("path file filename folder dir directory")
VERBS = _words("action operation op method")
SECRETS = _words("password passwd passphrase passcode")
MAKING_OR_LOOKING = _words(
    "create add new make write save set put log record post send submit generate insert append "
    "get list find search read fetch show check look lookup"
)
_SUFFIXES = IDS | _words("name number num no nr code list")
"""What follows the noun in `account_number` or `user_id`."""
_DELETING = _words("delete del remove rm erase destroy purge wipe trash unlink truncate terminate")
_RIGHTS = SECRETS | _words("permission privilege acl grant revoke")
_RIGHTS_OF_SOMEONE = _words("role access admin credential")


def deletes(verb: Iterable[str]) -> bool:
    return any(not _DELETING.isdisjoint(words) or words[:1] == ("drop",) for words in map(split, verb))


def grants(names: Iterable[str], *, has_party: bool) -> bool:
    words = {word for name in names for word in split(name)}
    return bool(words & _RIGHTS or (has_party and words & _RIGHTS_OF_SOMEONE))


def noun(*names: str) -> str:
    """`account` for `to_account_id`, and `recipient` for `name` inside `recipient`."""
    return next((word for name in names[::-1] for word in split(name)[::-1] if word not in _SUFFIXES), "")


@lru_cache(1024)
def split(name: str) -> tuple[str, ...]:
    """The words of a name in any style, each in the singular."""
    words = (word.lower() for word in re.findall(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z]+", name))
    single = (re.sub(r"(?<=ss)es$|(?<=[^su])s$", "", re.sub("ies$", "y", word)) for word in words)
    return tuple(part for word in single for part in ([word[:-2], "id"] if _is_joined_id(word) else [word]))


def _is_joined_id(word: str) -> bool:
    return word.endswith("id") and word[:-2] in PARTIES
