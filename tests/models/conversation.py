"""A loop of calls on an endpoint, without the rest of Perdure."""

import json

import pytest

from perdure.models.faults import Fault
from perdure.models.messages import ModelMessage, ToolSpec
from perdure.protocol.transcript import Reply, ToolCall

LOOK = ToolSpec(name="look", description="Look.", parameters={"type": "object", "properties": {}})


class Conversation:
    def __init__(self, endpoint):
        self.endpoint, self.tools = endpoint, [LOOK]
        self.messages = [ModelMessage("system", "Be brief."), ModelMessage("user", "hello")]

    async def ask(self):
        self.settings, done = await self.endpoint.complete(self.tools, self.messages, lambda _: None)
        return done

    async def step(self):
        """Ask, and add the reply and a result for each of its calls."""
        done, step = await self.ask(), len(self.messages)
        calls = [
            ToolCall(id=f"{step}.{n}", tool=each.name, arguments=json.loads(each.arguments), extra=each.extra)
            for n, each in enumerate(done.calls)
        ]
        reply = Reply(origin=self.settings.origin, extra=done.extra, calls=calls)
        reply.forgets_reasoning = self.settings.forgets_reasoning
        self.messages.append(ModelMessage("assistant", done.text, reply))
        self.messages += [ModelMessage("tool", "seen", call=each) for each in calls] or [ModelMessage("user", "More.")]
        return done

    async def fault(self):
        with pytest.raises(Fault) as raised:
            await self.ask()
        return raised.value
