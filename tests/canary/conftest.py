import pytest

from ropecheck.canary.folder import write_canary
from ropecheck.models import load_model


@pytest.fixture(scope="session")
def canary_of(tmp_path_factory):
    """The folder of a preset's canary, which tests must not change."""
    folders = {}

    def folder(preset, **changes):
        key = (preset, repr(changes))
        if key not in folders:
            folders[key] = tmp_path_factory.mktemp("canary") / preset
            config = load_model(preset).specs[0].to_config() | changes
            write_canary(load_model(config), folders[key], 1100)
        return folders[key]

    return folder


@pytest.fixture(scope="session")
def llama(canary_of):
    return canary_of("smollm2-135m")


@pytest.fixture(scope="session")
def gemma(canary_of):
    return canary_of("gemma-3-1b", head_dim=32, sliding_window=128)
