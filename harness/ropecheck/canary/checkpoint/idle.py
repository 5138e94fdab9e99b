"""The names and shapes of the tensors that are all zero in a canary, and that a loader expects."""

from ropecheck.canary.config import EXPERTS, WIDTH
from ropecheck.canary.design import Canary

Shapes = dict[str, tuple[int, ...]]

# The tensors of MXFP4 weights, which hold bytes.
BYTE_TENSORS = ("_scales", "_blocks")
_MXFP4_BLOCK = 32
_GATED = ("gate_proj", "up_proj", "down_proj")


def feed_forward_shapes(canary: Canary) -> Shapes:
    """Of one layer, as the model's makers store them."""
    hidden, text, width = canary.hidden_size, canary.text, canary.text["intermediate_size"]

    def gated(module: str, names: tuple[str, str, str] = _GATED) -> Shapes:
        shapes = ((WIDTH, hidden), (WIDTH, hidden), (hidden, WIDTH))
        return {f"{module}.{name}.weight": shape for name, shape in zip(names, shapes, strict=True)}

    def experts(module: str, names: tuple[str, str, str] = _GATED) -> Shapes:
        shapes: Shapes = {f"{module}.gate.weight": (EXPERTS, hidden)}
        for expert in range(EXPERTS):
            shapes |= gated(f"{module}.experts.{expert}", names)
        return shapes

    def stacked(module: str, router: str) -> Shapes:
        return {
            f"{module}.{router}.weight": (EXPERTS, hidden),
            f"{module}.experts.gate_up_proj": (EXPERTS, hidden, 2 * WIDTH),
            f"{module}.experts.down_proj": (EXPERTS, WIDTH, hidden),
        }

    def with_biases(up: str, down: str) -> Shapes:
        return {
            f"mlp.{up}.weight": (width, hidden),
            f"mlp.{up}.bias": (width,),
            f"mlp.{down}.weight": (hidden, width),
            f"mlp.{down}.bias": (hidden,),
        }

    match canary.family.feed_forward:
        case "gated":
            return gated("mlp")
        case "fused":
            return {
                "mlp.gate_up_proj.weight": (2 * WIDTH, hidden),
                "mlp.down_proj.weight": (hidden, WIDTH),
            }
        case "phi":
            return with_biases("fc1", "fc2")
        case "starcoder2":
            return with_biases("c_fc", "c_proj")
        case "mixtral":
            shapes = experts("block_sparse_moe", ("w1", "w3", "w2"))
            if text["model_type"] == "minimax_m2":
                shapes["block_sparse_moe.e_score_correction_bias"] = (EXPERTS,)
            return shapes
        case "qwen":
            shapes = experts("mlp")
            if text.get("shared_expert_intermediate_size"):
                shapes |= gated("mlp.shared_expert")
                shapes["mlp.shared_expert_gate.weight"] = (1, hidden)
            return shapes
        case "stacked":
            return stacked("mlp", "gate")
        case "llama4":
            return stacked("feed_forward", "router") | gated("feed_forward.shared_expert")
        case "gpt-oss":
            shapes = stacked("mlp", "router")
            if "quantization_config" in text:
                for name in ("mlp.experts.gate_up_proj", "mlp.experts.down_proj"):
                    _, columns, rows = shapes.pop(name)
                    shapes[f"{name}_scales"] = (EXPERTS, rows, columns // _MXFP4_BLOCK)
                    shapes[f"{name}_blocks"] = (*shapes[f"{name}_scales"], _MXFP4_BLOCK // 2)
            return shapes | {
                "mlp.router.bias": (EXPERTS,),
                "mlp.experts.gate_up_proj_bias": (EXPERTS, 2 * WIDTH),
                "mlp.experts.down_proj_bias": (EXPERTS, hidden),
            }


def linear_attention_shapes(canary: Canary) -> Shapes:
    """Of a gated delta net with one head, in Qwen's hybrid models."""
    hidden, text = canary.hidden_size, canary.text
    value = text["linear_value_head_dim"]
    mixed = 2 * text["linear_key_head_dim"] + value
    inputs = {"qkv": mixed, "z": value, "b": 1, "a": 1}
    if text["model_type"] == "qwen3_next":
        inputs = {"qkvz": mixed + value, "ba": 2}
    shapes: Shapes = {
        **{f"in_proj_{name}.weight": (rows, hidden) for name, rows in inputs.items()},
        "conv1d.weight": (mixed, 1, text["linear_conv_kernel_dim"]),
        "dt_bias": (1,),
        "A_log": (1,),
        "norm.weight": (value,),
        "out_proj.weight": (hidden, value),
    }
    return {f"linear_attn.{name}": shape for name, shape in shapes.items()}
