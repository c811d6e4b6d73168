"""Ways to reach Claude other than a key: profiles, workload identity and the clouds."""

import json

import anthropic
import pytest
from messages_api import CLAUDE, PROMPT_TOKENS, aws_says, says

from jitney import Agent, Model, Price, UsageError
from jitney.agents.models.endpoint import connect


@pytest.fixture
def api(serve, monkeypatch, tmp_path):
    """It also exchanges the identity token `jwt`. No key is set."""

    def answer(body):
        if "assertion" not in body:
            return says("Done.")
        if body["assertion"] != "jwt":
            return 400, "application/json", b'{"error": "invalid_grant"}'
        return 200, "application/json", b'{"access_token": "exchanged", "expires_in": 3600}'

    api = serve(answer)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("HOME", str(tmp_path))
    return api


def log_in(home, profile):
    files = {
        "configs": {"authentication": {"type": "user_oauth"}},
        "credentials": {"type": "oauth_token", "access_token": f"of-{profile}"},
    }
    for name, data in files.items():
        (folder := home / ".config/anthropic" / name).mkdir(parents=True, mode=0o700)
        (folder / f"{profile}.json").write_text(json.dumps(data))
        (folder / f"{profile}.json").chmod(0o600)


def use_identity(monkeypatch, token):
    names = {"FEDERATION_RULE_ID": "rule", "ORGANIZATION_ID": "org", "IDENTITY_TOKEN": token}
    for name, value in names.items():
        monkeypatch.setenv(f"ANTHROPIC_{name}", value)


@pytest.mark.parametrize("token", ["of-work", "of-default", "exchanged"])
def test_the_command_logs_in_as_the_sdk_does(api, cli, monkeypatch, tmp_path, token):
    log_in(tmp_path, "work" if token == "of-work" else "default")
    if token == "of-work":
        monkeypatch.setenv("ANTHROPIC_PROFILE", "work")
    if token == "exchanged":
        use_identity(monkeypatch, "jwt")
    assert cli("run", "Go.").stdout == "Done.\n"
    assert api.headers[-1]["authorization"] == f"Bearer {token}"


def test_a_login_on_disk_is_not_sent_to_a_server_of_your_own(api, runtime, tmp_path):
    log_in(tmp_path, "default")
    runtime.run(Agent(model=Model("anthropic:local", base_url=api.url, price=Price(0, 0))), "Go.")
    assert api.headers[-1]["authorization"] == "Bearer none"


def test_no_login_and_a_missing_profile_are_refused_before_the_run(api, runtime, monkeypatch):
    with pytest.raises(UsageError, match="needs a key"):
        runtime.run(Agent(model=CLAUDE), "Go.")
    monkeypatch.setenv("ANTHROPIC_PROFILE", "mistyped")
    with pytest.raises(UsageError, match=r"cannot be loaded.*mistyped"):
        runtime.run(Agent(model=CLAUDE), "Go.")


def test_a_refused_identity_stops_the_run(api, runtime, monkeypatch):
    use_identity(monkeypatch, "expired")
    run = runtime.run(Agent(model=CLAUDE), "Go.")
    assert (run.status, len(api.bodies), run.unconfirmed_cost) == ("stopped", 1, 0)
    assert "workload identity" in run.reason


def on_bedrock(api, name, **settings):
    client = anthropic.AsyncAnthropicBedrock(api_key="dummy", aws_region="r", base_url=api.url)
    return Agent(model=Model(f"anthropic:{name}", client=client, **settings))


def old_bedrock(body):
    if body["anthropic_version"] == "bedrock-2023-05-31":
        return aws_says("Done.")
    message = {"message": f"Invalid API version: {body['anthropic_version']}"}
    return 400, "application/json", json.dumps(message).encode()


@pytest.mark.parametrize(
    "name", ["global.anthropic.claude-opus-4-6-v1", "us.anthropic.claude-3-7-sonnet-20250219-v1:0"]
)
def test_an_older_claude_on_bedrock_gets_the_version_that_it_takes(runtime, serve, name):
    assert runtime.run(on_bedrock(serve(old_bedrock), name), "Go.").answer == "Done."


def test_where_the_id_hides_the_model_the_error_names_the_fix(runtime, serve):
    api = serve(old_bedrock)
    name = "arn:aws:bedrock:r:1:application-inference-profile/abc"
    fix = {"anthropic_version": "bedrock-2023-05-31"}
    run = runtime.run(on_bedrock(api, name, price=Price(3, 15)), "Go.", id="r")
    assert run.status == "stopped" and f"extra={fix}" in run.reason
    run = runtime.run(on_bedrock(api, name, price=Price(3, 15), extra=fix), "Go.", id="r")
    assert run.answer == "Done."


@pytest.mark.parametrize(("region", "premium"), [("global.", 1), ("eu.", 1.1), ("", 1.1)])
@pytest.mark.parametrize("model", ["claude-sonnet-5-5", "claude-sonnet-5-6"])
def test_a_region_of_bedrock_is_billed_at_its_premium(runtime, serve, region, premium, model):
    api = serve(lambda body: aws_says("Done.", output=100))
    run = runtime.run(on_bedrock(api, f"{region}anthropic.{model}"), "Go.")
    assert run.cost == pytest.approx(premium * (PROMPT_TOKENS * 2 + 100 * 10) / 1e6)
    assert api.bodies[0]["anthropic_version"] != "bedrock-2023-05-31"


@pytest.mark.parametrize(("region", "price"), [("global", 2), ("europe-west1", 2.2)])
def test_so_is_a_region_of_vertex(region, price):
    client = anthropic.AsyncAnthropicVertex(
        access_token="dummy", region=region, project_id="p", base_url="http://127.0.0.1:1"
    )
    assert connect(Model("anthropic:claude-sonnet-5-5", client=client)).price_at(1).input == price
