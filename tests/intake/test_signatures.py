"""Each signature is made by its vendor's own package, or is the example in its manual."""

import json
import time
from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook
from stripe import WebhookSignature

from perdure.signing import BadSignature, verified_id
from tests.intake.github import SECRET
from tests.unattended.receiver import SECRET as WHSEC

BODY = json.dumps({"id": "evt_1", "note": "Zoë"}, ensure_ascii=False)


def standard(at):
    signature = Webhook(WHSEC).sign("msg_1", datetime.fromtimestamp(at, UTC), BODY)
    return {"webhook-id": "msg_1", "webhook-timestamp": str(int(at)), "webhook-signature": f"v1,b2xk {signature}"}


def stripe(at):
    signature = WebhookSignature._compute_signature(f"{int(at)}.{BODY}", WHSEC)
    return {"stripe-signature": f"t={int(at)},v1=00,v1={signature},v0=11"}


def test_github():
    headers = {"x-hub-signature-256": "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"}
    first, second = (verified_id("github", SECRET, headers | {"x-github-delivery": n}, b"Hello, World!") for n in "12")
    assert first == second, "That id is not signed."
    with pytest.raises(BadSignature):
        verified_id("github", SECRET, headers, b"Hello, World?")


@pytest.mark.parametrize(("scheme", "sign", "known_as"), [("standard", standard, "msg_1"), ("stripe", stripe, "evt_1")])
def test_a_timed_signature(scheme, sign, known_as):
    assert verified_id(scheme, f"whsec_b2xk {WHSEC}", sign(time.time() - 100), BODY.encode()) == known_as
    for seconds in (-1000, 1000):
        with pytest.raises(BadSignature, match="over 300 seconds"):
            verified_id(scheme, WHSEC, sign(time.time() + seconds), BODY.encode())
    for secret, body in (("whsec_b2xk", BODY), (WHSEC, BODY + " ")):
        with pytest.raises(BadSignature, match="not made with"):
            verified_id(scheme, secret, sign(time.time()), body.encode())


def test_stripe_itself_takes_the_header_that_is_tested():
    assert WebhookSignature.verify_header(BODY, stripe(time.time())["stripe-signature"], WHSEC, 300)


def test_a_token_has_repeats_only_by_their_key():
    ids = [
        verified_id("token", "s3", {"authorization": "bearer s3"} | key, b"{}")
        for key in ({}, {}, {"idempotency-key": "7"})
    ]
    assert (ids[0] != ids[1], ids[2]) == (True, "7")


@pytest.mark.parametrize("scheme", ["github", "stripe", "standard", "token"])
@pytest.mark.parametrize("value", ["", " ", "Bearer ", "sha256=", "t=,v1=", "v1,", "é\x00=,=", "t=" + "9" * 5000])
def test_a_header_with_nothing_in_it_is_refused(scheme, value):
    names = "x-hub-signature-256 stripe-signature webhook-id webhook-timestamp webhook-signature authorization"
    with pytest.raises(BadSignature):
        verified_id(scheme, WHSEC, dict.fromkeys(names.split(), value), b"{}")
