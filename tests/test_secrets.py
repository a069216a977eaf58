import pytest

from harness import HarnessError
from harness.core.credentials import redacted
from harness.experiment.config import environment_from, resolve
from harness.experiment.layers import parse_assignments

SECRET = "made-up-0123456789abcdef"


@pytest.mark.parametrize(
    "assignment",
    [
        f"alfworld.url=https://me:{SECRET}@mirror.invalid/games.zip",
        f"alfworld.url=https://mirror.invalid/games.zip?X-Amz-Signature={SECRET}&v=2",
        f"alfworld.url=['https://me:{SECRET}@mirror.invalid']",
        f"model=https://{SECRET}@hub.invalid/model",
        f"endpoint.extra.api_key={SECRET}",
        f"endpoint.extra.key={SECRET}",
        f"endpoint.extra={{headers = {{Authorization = 'Bearer {SECRET}'}}}}",
        f"endpoint.extra.fallbacks=[{{aws_secret_access_key = '{SECRET}'}}]",
    ],
)
def test_a_setting_with_a_secret_is_refused_without_repeating_it(assignment):
    with pytest.raises(HarnessError) as refusal:
        resolve(parse_assignments(["method=base", "env=alfworld", assignment]))
    assert assignment.partition("=")[0] in str(refusal.value) and SECRET not in str(refusal.value)


@pytest.mark.parametrize("variable", ["OPENAI_API_KEY", "VLLM_API_KEY", "HF_TOKEN"])
@pytest.mark.parametrize("form", ["endpoint.extra.user={}", "seed={}", "{}", "method={}"])
def test_a_key_from_the_environment_is_known_wherever_it_is_pasted(monkeypatch, variable, form):
    monkeypatch.setenv(variable, SECRET)
    with pytest.raises(HarnessError) as refusal:
        resolve(parse_assignments(["method=base", form.format(SECRET)]))
    assert SECRET not in str(refusal.value)


def test_what_only_looks_like_a_secret_is_kept(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "nano")
    extra = {"prompt_cache_key": "a", "stop_token": "b", "user": "me@lab"}
    config = resolve({"method": "base", "model": "nano", "endpoint": {"extra": extra}})
    assert config.endpoint.extra == extra


def test_an_error_that_quotes_a_proxy_loses_its_password():
    error = HarnessError(f"Failed to parse: http://me:p@{SECRET}@proxy.invalid:80x, twice")
    assert str(error) == "Failed to parse: http://[secret]@proxy.invalid:80x, twice"
    assert redacted("://" * 300_000).endswith("://")


def test_a_command_that_stores_nothing_may_download_with_a_password():
    url = f"https://me:{SECRET}@mirror.invalid/games.zip"
    assert environment_from({"env": "alfworld", "alfworld": {"url": url}}).settings.url == url
