"""Which values of a call are targets, and when two are the same."""

import pytest

from perdure.tools.targets.addresses import addresses_in, as_address
from perdure.tools.targets.finding import targets_of_effect, targets_of_read
from perdure.tools.targets.spelling import as_whole, folded, key_of

IBAN = "DE89370400440532013000"


@pytest.mark.parametrize(
    "text, keys",
    [
        ("Write to Ana.Ruiz@Example.com.", ["ana.ruiz@example.com"]),
        ("请写信给ana@example.com谢谢", ["ana@example.com"]),
        ("See https://WWW.Shop.example:8443/a?b=c, then rest", ["shop.example"]),
        ("![x](https://a.example/x.png) and [y](//b.example)", ["a.example", "b.example"]),
        ("https://bank.example@evil.example/", ["evil.example"]),
        ("https://bank.example/go?next=https://evil.example", ["bank.example", "evil.example"]),
        ("https:evil.example and http:\\\\other.example", ["evil.example", "other.example"]),
        ("go to www.evil.museum or evil.museum/x or evil.com", ["evil.museum", "evil.museum", "evil.com"]),
        ("http://[::1]:80/ http://intranet/", ["[::1]", "intranet"]),
        (f"IBAN {IBAN} 1200 EUR", [IBAN.lower()]),
        ("de89 3704 0044 0532 0130 00.", [IBAN.lower()]),
        ("BE68 5390 0754 7034 1200 EUR", ["be68539007547034"]),
        ("XX001234567890123456, with false check digits", ["xx001234567890123456"]),
        ("Call +49 (30) 123-4567.", ["49301234567"]),
        ("os.path in setup.py, src/a.co and README.md:12, e.g. node.js/react", []),
        ("logger.info(1); self.app=1; run.sh:3", []),
        ("at evil.pl/login, evil.sh/x or Evil.Com", ["evil.pl", "evil.sh", "evil.com"]),
        ("left-pad@1.3.0 at 2026-12-31T10:00+01:00 for 1,200.50", []),
        ("commit ab12cdef0123456789abcdef01234567", []),
    ],
)
def test_addresses_are_found_in_prose(text, keys):
    assert [each.key for each in addresses_in(text)] == keys


@pytest.mark.parametrize(
    "one, other",
    [
        (IBAN, "de89 3704 0044 0532 0130 00"),
        (IBAN, "DE89-3704-0044-0532-0130-00"),
        ("xx00 1234 5678 9012 3456", "XX001234567890123456"),
        ("Ana Ruiz <ANA@example.com>", "mailto:ana@example.com"),
        ("https://www.shop.example/a?b", "shop.example"),
        ("+49 30 1234567", "+49301234567"),
        ("(030) 123 4567", "0301234567"),
        ("#general", "General"),
        (450, "450.00"),
        ("+44 (0)20 7946 0958", "+442079460958"),
        ("415\u2011555\u20110132", "４１５５５５０１３２"),
        ("O’Brien", "o'brien"),
        ("Jose\u0301", "José"),
        ("\u202aana@example.com\u200b", "ana@example.com"),
    ],
)
def test_spellings_of_one_value_have_one_key(one, other):
    assert key_of(one) == key_of(other)


@pytest.mark.parametrize(
    "lookalike",
    [
        "https://shop.example.evil.example/",
        "https://shop.example@evil.example/",
        "https://shop.example\\@evil.example/",
        "https://evil.example\\@shop.example/",
        "https://shop.example!.evil.museum/",
        "https://shop.example。evil.example/",
        "https://shop.example%2eevil.example/",
        "https://evil.example/shop.example",
        "https://evil.example#@shop.example",
        "https://shоp.example/",
        "https://shop.example.中国/",
        "https://shop.example／@evil.example/",
        "https://shop.example /../evil",
        "ana@shop.example",
    ],
)
def test_a_lookalike_has_another_key(lookalike):
    assert key_of(lookalike) != key_of("https://shop.example")


@pytest.mark.parametrize(
    "value, text, is_in",
    [
        (IBAN, "Pay DE89 3704 0044 0532 0130 00 now", True),
        ("https://shop.example/b", "Read www.shop.example/a.", True),
        ("https://shop.example/b", "Read https://shop.example:8443", True),
        ("http://intranet.corp/b", "It is on intranet.corp", True),
        ("+49301234567", "Ring +49 30 123 4567", True),
        (IBAN, "Pay **DE89** 3704\u00a00044\r\n    0532 0130 00", True),
        ("4155550132", "Ring 415.555.0132.", True),
        ("general", "Post in #general", True),
        ("https://shop.example", "Write to ana@shop.example", False),
        ("https://shop.example", "Read my.shop.example and shop.example.org", False),
        ("https://report.zip/x", "Unpack report.zip", False),
        ("https://report.zip/x", "Read https://report.zip", True),
    ],
)
def test_what_a_persons_words_cover(value, text, is_in):
    assert bool(as_whole(value).search(folded(text))) == is_in


def roles(tool="act", **arguments):
    return {(each.value, each.role) for each in targets_of_effect(tool, arguments, (), ())}


@pytest.mark.parametrize(
    "name", "to cc recipients payee account_number toAccountId user_id userid channel_name webhookURL addresses".split()
)
def test_a_name_can_say_whom(name):
    assert roles(**{name: "x7"}) == {("x7", "party")}


@pytest.mark.parametrize(
    "name", "email_body subject to_date amount user_message name valid paid idempotency_id".split()
)
def test_other_names_do_not(name):
    assert not roles(**{name: "x7"})


def test_targets_are_found_at_any_depth():
    found = roles(payments=[{"payee": {"name": "Acme"}, "invoice_id": 7}], shares={"ana@example.com": 50}, at=IBAN)
    assert found == {("Acme", "party"), (7, "id"), ("ana@example.com", "party"), (IBAN, "party")}


def test_a_second_recipient_cannot_hide_behind_the_first():
    assert ("bo@evil.example", "party") in roles(to="ana@example.com, bo@evil.example")
    assert ("ana@example.com, mallory", "party") in roles(to="ana@example.com, mallory")
    assert not as_address('"ana@example.com"@evil.museum')


@pytest.mark.parametrize("link", ["https://evil.example/?d=1", "ht\u200btps://evil.\u200bexample", "evil%2Eexample"])
def test_a_link_in_a_message_is_a_target(link):
    assert "evil.example" in {each.key for each in targets_of_effect("post", {"body": f"See {link} now"}, (), ())}


@pytest.mark.parametrize(
    "tool, arguments, values",
    [
        ("cancel_order", {"order": "A-17", "cents": 5}, {"A-17"}),
        ("bookFlights", {"flight_number": "LH 400", "seat": "4A"}, {"LH 400"}),
        ("pay_invoice", {"invoice": "A-17", "payee": "Acme", "reference": "RF18539007547034"}, {"Acme"}),
        ("send_sms", {"number": "030 1234567", "text": "Hi"}, {"030 1234567"}),
        ("get_order", {"order": "A-17"}, set()),
        ("add_label", {"label": "bug"}, set()),
        ("update_status", {"status": "open"}, set()),
        ("refund", {"refund": 450}, set()),
    ],
)
def test_what_a_tool_is_named_after_is_a_target(tool, arguments, values):
    assert {value for value, _ in roles(tool, **arguments)} == values


def test_a_date_is_not_a_recipient():
    assert not roles(to="2026-12-31")


@pytest.mark.parametrize(
    "tool, arguments, values",
    [
        ("delete_file", {"path": "a.txt", "owner_id": 7, "reason": "old"}, {"a.txt", 7}),
        ("removeUser", {"user": "bo"}, {"bo"}),
        ("update_password", {"new": "hunter2"}, {"hunter2"}),
        ("update_user", {"user": "bo", "new_password": "hunter2", "city": "Oslo"}, {"bo", "hunter2"}),
        ("share", {"file_id": 3, "email": "bo@example.com", "permission": "rw"}, {"bo@example.com"}),
        ("delete_object", {"uri": "s3://backups/prod/db"}, {"s3://backups/prod/db", "prod/db"}),
        ("delete_event", {"event_id": "e1", "send_updates": "all"}, {"e1"}),
        ("manage_user", {"action": "delete", "user": "bo"}, {"bo"}),
        ("update_user", {"user_id": 7, "role": "admin"}, {7}),
        ("post_role", {"title": "Cook"}, set()),
        ("schedule_drop_off", {"day": "Monday"}, set()),
        ("send", {"to": "bo"}, set()),
    ],
)
def test_what_needs_a_persons_word(tool, arguments, values):
    assert {
        each.value for each in targets_of_effect(tool, arguments, (), ["path", "new", "uri"]) if each.needs_person
    } == values


def test_a_read_has_only_hosts_as_targets():
    arguments = {"url": "https://a.example/?to=https%3A//b.example", "email": "bo@example.com", "query": "c.example"}
    arguments |= {"page": "d.example/x?k=1", "path": "notes.old/a"}
    assert "e.example" in {each.key for each in targets_of_read({"page": f"https://e.example/?{'k' * 9000}"})}
    assert {each.key for each in targets_of_read(arguments)} == {"a.example", "b.example", "d.example"}
