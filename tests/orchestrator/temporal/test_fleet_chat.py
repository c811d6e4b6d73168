"""`as_app` in front of a fleet."""

import json

from fastapi.testclient import TestClient

from jitney import workflow


@workflow
async def signing(ctx, what: str):
    await ctx.approve("sign", f"Sign {what}?")
    return f"Signed {what}."


@workflow
async def office(ctx, message: str):
    return await ctx.child("signing", signing, message)


def test_a_client_decides_the_approval_of_a_child_run(fleet):
    def ending(**given):
        stream = client.post("/", json={"threadId": "t", "runId": "r", "messages": [], **given})
        return json.loads(stream.text.strip().splitlines()[-1].removeprefix("data: "))

    fleet.serve(office, signing, workers=2)
    app = fleet.client.as_app(office, authorize=lambda request: {"user": 7, "trusted": True})
    with TestClient(app) as client:
        waiting = ending(messages=[{"id": "1", "role": "user", "content": "the lease"}])
        [interrupt] = waiting["outcome"]["interrupts"]
        assert [each.question for each in fleet.client.approvals()] == [interrupt["message"]]
        answer = {
            "interruptId": interrupt["id"],
            "status": "resolved",
            "payload": {"approved": True},
        }
        assert ending(resume=[answer])["result"] == "Signed the lease."
