#!/bin/sh
# Signs and sends a saved body as GitHub would: sh send.sh EVENT FILE [ADDRESS]
signature=$(openssl dgst -sha256 -hmac "$GITHUB_HOOK_SECRET" < "$2" | sed 's/.* //')
curl -sS "${3:-http://127.0.0.1:8400}/hooks/fix" --data-binary "@$2" -H "Content-Type: application/json" \
    -H "X-GitHub-Event: $1" -H "X-Hub-Signature-256: sha256=$signature" -w '\n'
