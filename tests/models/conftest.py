import json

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
