import json
import threading
import time

import pytest

from ropecheck.models import load_model


@pytest.fixture
def load(tmp_path):
    """Load a config given as a dict, with overrides."""

    def load(config, *overrides, **options):
        path = tmp_path / "config.json"
        path.write_text(json.dumps(config))
        return load_model(path, overrides=overrides, **options)

    return load


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A mock hub that the real client is pointed at, with an empty cache. Retries do not wait."""
    from huggingface_hub import constants
    from mock_hub import MockHub

    with MockHub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        settings = {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(time, "sleep", lambda _: None)
        yield server
        server.shutdown()
