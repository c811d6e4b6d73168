"""A provider's credentials go only to the address that its own settings name."""

import needs
import pytest

from jitney import Agent, Model, Price, UsageError
from jitney.agents.models.endpoint import connect
from jitney.agents.models.langchain import PROVIDERS

OWN = {
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    "azure_openai": ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"),
    "bedrock": ("AWS_ACCESS_KEY_ID", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
    "deepseek": ("DEEPSEEK_API_KEY", "DEEPSEEK_API_BASE"),
    "google_genai": ("GOOGLE_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
    "groq": ("GROQ_API_KEY", "GROQ_API_BASE"),
    "mistralai": ("MISTRAL_API_KEY", "MISTRAL_BASE_URL"),
    "ollama": ("OLLAMA_API_KEY", "OLLAMA_HOST"),
    "openai": ("OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "xai": ("XAI_API_KEY", "XAI_API_BASE"),
}
"""The variables of each provider's key and address."""
OTHER_CREDENTIALS = (
    "ANTHROPIC_AUTH_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_SESSION_TOKEN",
    "AZURE_OPENAI_AD_TOKEN",
    "GEMINI_API_KEY",
)
OF_OPENAI = ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY")


@pytest.fixture(autouse=True)
def dummies(monkeypatch):
    for name in (*(key for key, _ in OWN.values()), *OF_OPENAI):
        monkeypatch.setenv(name, f"secret-{name}")
    for maker in ("ANTHROPIC", "GROQ", "OPENAI"):
        monkeypatch.setenv(f"{maker}_CUSTOM_HEADERS", f"X-Gate: secret-{maker}_CUSTOM_HEADERS")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("OPENAI_API_VERSION", "2025-04-01-preview")


@pytest.fixture
def every_login(monkeypatch):
    for name in OTHER_CREDENTIALS:
        monkeypatch.setenv(name, f"secret-{name}")
    for maker in ("ANTHROPIC", "GROQ", "OPENAI"):
        headers = "X-Gate: secret-gate\nauthorization: Bearer secret-custom"
        monkeypatch.setenv(f"{maker}_CUSTOM_HEADERS", headers)


@pytest.fixture
def refused(runtime, canned):
    """Gives why a run stopped at a 401, and all that the server saw of its one request."""

    def play(provider, **settings):
        if provider in PROVIDERS:
            needs.package(PROVIDERS[provider].package)
        canned.answer({"message": "no", "error": {"message": "no"}}, 401)
        name = "us.anthropic.claude-sonnet-4-6" if provider == "bedrock" else "m"
        model = Model(f"{provider}:{name}", price=Price(1, 1), **settings)
        run = runtime.run(Agent(model=model), "Go.")
        [(path, headers, _)] = canned.requests
        assert run.status == "stopped"
        return run.reason, f"{path} {headers}"

    return play


def test_every_provider_is_tried_here():
    assert set(OWN) == {"anthropic", *PROVIDERS}


@pytest.mark.parametrize("provider", OWN)
def test_another_server_gets_no_credential(refused, canned, every_login, provider):
    reason, seen = refused(provider, base_url=canned.url)
    assert "secret-" not in seen and "--key-env" in reason


@pytest.mark.parametrize("provider", sorted(OWN.keys() - {"bedrock"}))  # its keys need HTTPS
def test_another_server_gets_the_named_key_alone(
    refused, canned, monkeypatch, every_login, provider
):
    monkeypatch.setenv("GATEWAY_KEY", "for-the-gateway")
    reason, seen = refused(provider, base_url=canned.url, key_env="GATEWAY_KEY")
    assert "for-the-gateway" in seen and "secret-" not in seen
    assert "the key was rejected" in reason


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("provider", OWN)
def test_its_own_address_gets_its_own_key_and_no_other_providers(
    refused, canned, monkeypatch, provider, is_named
):
    key, address = OWN[provider]
    monkeypatch.setenv(address, canned.url)
    _, seen = refused(provider, base_url=f"{canned.url}/" if is_named else None)
    assert f"secret-{key}" in seen
    assert seen.count("secret-") == seen.count(f"secret-{key.partition('_')[0]}_")


@pytest.mark.parametrize("provider", sorted(OWN.keys() - {"bedrock", "ollama"}))
def test_with_no_key_of_its_own_it_borrows_none(canned, monkeypatch, tmp_path, provider):
    key, address = OWN[provider]
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(address, canned.url)
    monkeypatch.delenv(key)
    with pytest.raises(UsageError, match=f"Set {key}.*--model offline"):
        connect(Model(f"{provider}:m"))


def test_the_variable_must_be_set_and_a_key_in_its_place_is_not_shown(canned):
    with pytest.raises(UsageError, match="Set UNSET_KEY"):
        connect(Model("anthropic:m", base_url=canned.url, key_env="UNSET_KEY"))
    with pytest.raises(UsageError, match="name of an environment variable") as caught:
        Model("anthropic:m", key_env="gsk_a1b2c3")
    assert "a1b2c3" not in str(caught.value)


def test_an_address_that_would_be_ignored_is_refused(canned):
    from langchain_openai import ChatOpenAI

    with pytest.raises(UsageError, match="has its own address"):
        connect(Model(ChatOpenAI(model="m", base_url=canned.url), base_url=canned.url))
    with pytest.raises(UsageError, match="client is for an anthropic: model"):
        connect(Model("openai:m", client=object()))


@pytest.mark.parametrize("provider", OWN)
def test_each_key_is_an_account_with_limits_of_its_own(canned, monkeypatch, provider):
    key, address = OWN[provider]
    monkeypatch.setenv(address, canned.url)
    model = Model(f"{provider}:us.anthropic.claude-sonnet-4-6")
    first = connect(model)
    assert connect(model).service == first.service
    monkeypatch.setenv(key, "another-key")
    assert connect(model).service != first.service
