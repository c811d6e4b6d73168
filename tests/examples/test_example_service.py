import json
import sys

import httpx2


def events(client, after=None):
    headers = {"Last-Event-ID": after} if after else {}
    with client.stream("GET", "/audits/a/events", headers=headers) as response:
        event = {}
        for line in response.iter_lines():
            name, _, value = line.partition(": ")
            if name:
                event[name] = value
            elif event:
                yield event
                event = {}


def test_submit_follow_reconnect_and_approve(start, repo, port):
    uvicorn = [sys.executable, "-m", "uvicorn", "service:app", "--port", port]
    server = start(*uvicorn, port=port, REPO=str(repo))
    with httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client:
        assert client.get("/audits/a/events").status_code == 404
        assert [client.put("/audits/a").status_code for _ in "12"] == [202, 202]
        dropped = events(client)
        seen = [next(dropped), next(dropped)]
        dropped.close()
        seen += events(client, after=seen[-1]["id"])
        [asked] = [json.loads(e["data"])["data"] for e in seen if e["event"] == "approval"]
        assert client.get("/audits/a").json()["status"] == "waiting"

        for approval, status in [("typo", 400), (asked["id"], 204)]:
            decided = client.post(f"/audits/a/approvals/{approval}", json={"approved": True})
            assert decided.status_code == status
        seen += events(client, after=seen[-1]["id"])
        assert seen == list(events(client))
        assert json.loads(seen[-1]["data"])["data"]["status"] == "done"
        assert "billing.py:1" in client.get("/audits/a").json()["answer"]
    server.terminate()
    server.wait(timeout=10)
