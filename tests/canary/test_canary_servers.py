"""Asking servers, and never blaming one for what is not its rotation."""

import threading

import msgspec
import pytest
from canary_runs import audit, named, reasons
from mock_server import Mock, serving
from numpy_engine import Engine

from ropecheck import InputError


@pytest.fixture(scope="module")
def small(canary_of):
    return canary_of("smollm2-135m", hidden_size=288)


def check(small, suffix="", fault=None, timeout=60, **behaviour):
    with serving(Mock(Engine(small, **fault or {}), **behaviour)) as url:
        return audit(small, url + suffix, 140, timeout=timeout)


@pytest.mark.parametrize(
    ("kind", "most_logprobs", "suffix"),
    [("vllm", 20, ""), ("vllm", 500, "/v1/"), ("mlx", 11, "/v1/completions"), ("ollama", 20, "/")],
)
def test_a_right_server_passes_in_prefill_decoding_and_reuse(small, kind, most_logprobs, suffix):
    run = check(small, suffix, kind=kind, most_logprobs=most_logprobs)
    assert run.outcome == "PASS"
    assert {case.series for case in run.cases} == {
        "prefill",
        "late keys",
        "decoding",
        "prefix reuse",
    }


def test_a_fault_is_named_from_ten_logprobs_with_the_flag_that_fixes_it(small):
    run = check(small, fault={"theta": 1e4}, kind="mlx", most_logprobs=11)
    assert named(run) == {"theta-default"}
    assert "--rope-freq-base 100000" in run.cases[0].findings[0].fix


def test_a_fault_in_decoding_alone_is_found(small):
    run = check(small, decode=Engine(small, unrotated="q"), most_logprobs=500)
    assert {case.series for case in run.cases if case.failed} == {"decoding"}
    assert named(run) == {"q-unrotated"}


@pytest.mark.parametrize(
    ("behaviour", "message"),
    [
        ({"prepare": lambda ids: [1, *ids]}, "adds tokens or a chat template"),
        ({"prepare": lambda ids: [*[1] * 9, *ids, 2], "kind": "mlx"}, "chat template"),
        ({"prepare": lambda ids: [*ids, 2], "kind": "ollama"}, "chat template"),
        ({"reply": lambda _, body: body and (200, {"choices": [{"text": "x"}]})}, "no logprobs"),
        ({"reply": lambda _, body: body and (200, ["odd"])}, "did not answer with a completion"),
        (
            {"reply": lambda *_: (500, {"error": {"message": "out of cheese"}})},
            "500: out of cheese",
        ),
        ({"reply": lambda *_: (401, {})}, "ROPECHECK_API_KEY"),
        ({"most_logprobs": 5, "kind": "ollama"}, "returns 5 logprobs"),
        ({"models": ("one", "two")}, "one, two; name the canary"),
    ],
)
def test_a_server_that_cannot_be_checked_says_why(small, behaviour, message):
    with pytest.raises(InputError, match=message):
        check(small, **behaviour)


def test_a_server_with_another_model_is_not_blamed(small, llama):
    with serving(Mock(Engine(llama))) as url, pytest.raises(InputError, match="another model"):
        audit(small, url)


def test_a_server_that_cuts_long_prompts_leaves_the_audit_incomplete(small):
    run = check(small, prepare=lambda ids: ids[-100:], most_logprobs=500)
    assert run.outcome == "INCOMPLETE"
    assert "cuts the prompt" in reasons(run)


def test_a_tokenizers_leading_space_takes_the_place_of_a_filler(small):
    assert check(small, kind="ollama", prepare=lambda ids: [1, *ids]).outcome == "PASS"


def test_ollama_is_not_blamed_for_the_factor_that_it_takes_from_gemmas_size(canary_of):
    scaling = {"rope_type": "linear", "factor": 8.0}
    folder = canary_of("gemma-3-1b", head_dim=16, rope_scaling=scaling)
    unscaled = Engine(folder)
    with serving(Mock(unscaled, kind="ollama")) as url:
        run = audit(folder, url, 60, layer_type="full_attention")
    assert run.outcome == "INCOMPLETE"
    assert "as many layers" in reasons(run)
    assert named(audit(folder, unscaled, 60)) == {"scaling-dropped"}


def test_the_name_after_the_hash_picks_the_model(small):
    mock = Mock(Engine(small), models=("one", "two:latest"), most_logprobs=500)
    with serving(mock) as url:
        audit(small, f"{url}#two:latest", 50)
    assert {body["model"] for _, body, _ in mock.requests if body} == {"two:latest"}


def test_a_silent_server_times_out(small):
    released = threading.Event()

    def stall(*_):
        released.wait(30)

    with serving(Mock(Engine(small), reply=stall)) as url:
        with pytest.raises(InputError, match="--timeout"):
            audit(small, url, timeout=0.05)
        released.set()


def test_no_request_goes_to_a_proxy_or_follows_a_redirect(small, monkeypatch):
    elsewhere = Mock(Engine(small))
    with serving(elsewhere) as other:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(name, other)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        with pytest.raises(InputError, match="redirects"):
            check(small, reply=lambda path, _: (307, {}, ("Location", other + path)))
    assert not elsewhere.requests


def test_the_api_key_is_sent_and_stays_out_of_the_report(small, monkeypatch):
    monkeypatch.setenv("ROPECHECK_API_KEY", "k3y\n")

    def echo(_, body):
        return body and len(body["prompt"]) > 100 and (500, {"error": "bad Bearer k3y"})

    mock = Mock(Engine(small), reply=echo, most_logprobs=500)
    with serving(mock) as url:
        run = audit(small, url, 140)
    assert {headers["Authorization"] for *_, headers in mock.requests} == {"Bearer k3y"}
    assert "bad Bearer" in reasons(run)
    assert b"k3y" not in msgspec.json.encode(run)


@pytest.mark.parametrize("form", ["http://me:hunter2@{}", "http://{}?key=hunter2"])
def test_a_secret_in_the_url_is_refused_and_not_repeated(small, form):
    with serving(Mock(Engine(small))) as url, pytest.raises(InputError) as refusal:
        audit(small, form.format(url.removeprefix("http://")))
    assert "ROPECHECK_API_KEY" in str(refusal.value)
    assert "hunter2" not in str(refusal.value)
