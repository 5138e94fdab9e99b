"""The image and video generators of diffusers.

A config seldom bounds the size of what is generated, so each grid holds the model's usual sizes.
"""

from ropecheck.core.errors import InputError
from ropecheck.models.keys import KeyReader
from ropecheck.models.vision.diffusers import images, videos
from ropecheck.models.vision.part import VisionPart

READERS = images.READERS | videos.READERS
WITHOUT_ROTATION = (
    "AuraFlowTransformer2DModel",
    "CogView3PlusTransformer2DModel",
    "DiTTransformer2DModel",
    "PixArtTransformer2DModel",
    "SD3Transformer2DModel",
    "SanaTransformer2DModel",
    "UNet2DConditionModel",
)
_REFUSALS = {
    "MochiTransformer3DModel": "its frequencies are trained weights, which a config does not hold",
    "ErnieImageTransformer2DModel": (
        "the two channels of a pair get different angles, so it is not a rotation"
    ),
}


def read_generator(class_name: str, keys: KeyReader) -> VisionPart:
    if class_name.endswith("Pipeline"):
        raise InputError("this describes a whole pipeline; give its transformer/config.json")
    if class_name in WITHOUT_ROTATION:
        return VisionPart(rotates=False, problem=f"{class_name} does not rotate")
    if class_name in _REFUSALS:
        raise InputError(_REFUSALS[class_name])
    if class_name not in READERS:
        raise InputError(
            f"{class_name!r} is not among the {len(READERS)} classes of diffusers that are read. "
            "If it rotates as one of those does, put that in a copy of the config as _class_name"
        )
    part = READERS[class_name](keys)
    keys.refuse_unread()
    keys.refuse_null("rope_theta")
    return part
