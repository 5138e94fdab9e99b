"""Audits with transformers 4.57, which .ci/extended installs in a directory of its own."""

import pytest
import transformers
from simulated import findings, outcomes

from ropecheck.audit.driver import audit_model

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore")]

SIZES = {"hidden_size": 128, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 64}
SIZES |= {"num_hidden_layers": 2, "intermediate_size": 64, "vocab_size": 512, "pad_token_id": 0}
SLIDING = {"sliding_window": 600, "layer_types": ["sliding_attention", "full_attention"]}


def model_of(model_type, **changes):
    assert transformers.__version__.startswith("4.")
    config = transformers.AutoConfig.for_model(model_type, **SIZES, **changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize(
    ("model_type", "changes", "way"),
    [
        ("llama", {"attn_implementation": "eager"}, "chunked prefill"),
        ("gemma3_text", SLIDING, "cache past 600"),
    ],
)
def test_a_right_model_passes_with_its_queries(model_type, changes, way):
    run = audit_model(model_of(model_type, **changes))
    assert (run.outcome, outcomes(run)[f"{way}: layers 0-1"]) == ("PASS", "pass")
    assert "keys only" not in run.scope


def test_a_lost_theta_is_named(tmp_path):
    model_of("llama").save_pretrained(tmp_path)
    run = audit_model(tmp_path, in_process=True, overrides="rope_theta=500000")
    assert findings(run) == {"layers 0-1": ["theta-default"]}
