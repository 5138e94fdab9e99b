"""keras-hub's fault, from the backbone that it builds from a Hugging Face config."""

import os

os.environ["KERAS_BACKEND"] = "torch"

from effect import due, published, report, step_of, unit
from keras_hub.src.utils.transformers.preset_loader import TransformersPresetLoader

LENGTH = 131072
SMALL = {"num_hidden_layers": 1, "vocab_size": 8, "intermediate_size": 8}

model = "qwen2.5-7b-yarn"
loader = TransformersPresetLoader("", published(model) | SMALL)
backbone = loader.load_backbone(loader.check_backbone_class(), False)
rope = backbone.transformer_layers[0]._self_attention_layer.rotary_embedding_layer
got = step_of(rope(unit(128).reshape(1, 1, -1), start_index=1))
report("yarn", model, got, due(model, 128, LENGTH), LENGTH - 1)
