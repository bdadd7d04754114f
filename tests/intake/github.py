"""Sending webhooks as GitHub does."""

import hmac
import json
import uuid

VARIABLE, SECRET = "TEST_HOOK_SECRET", "It's a Secret to Everybody"
RULES = {"verify": "github", "secret_env": VARIABLE}


def signed(body, event="issues", secret=SECRET):
    """The keywords of a POST."""
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    signature = "sha256=" + hmac.digest(secret.encode(), content, "sha256").hex()
    headers = {"X-Hub-Signature-256": signature, "X-GitHub-Event": event, "X-GitHub-Delivery": str(uuid.uuid4())}
    return {"content": content, "headers": headers | {"Content-Type": "application/json"}}
