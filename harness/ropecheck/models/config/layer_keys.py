"""One layer type's view of a config: where each of its keys is, and which of several wins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ropecheck.core.errors import InputError
from ropecheck.models.config.architectures import LayerRules
from ropecheck.models.config.document import Config
from ropecheck.models.config.found import TRANSFORMERS, Found, KeyPath, Source, shown

SPELLINGS = {
    "rope_theta": ("rotary_emb_base", "rotary_embedding_base"),
    "partial_rotary_factor": ("rotary_pct", "rope_pct", "rotary_emb_fraction", "rotary_percentage"),
    "rope_interleave": ("rope_interleaved", "rotary_emb_interleaved", "rope_traditional"),
    "hidden_size": ("n_embd", "d_model"),
    "num_attention_heads": ("n_head", "n_heads"),
    "num_key_value_heads": ("num_kv_heads", "n_head_kv", "n_kv_heads", "num_attention_groups"),
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "norm_eps": (
        "rms_norm_eps",
        "layer_norm_eps",
        "layer_norm_epsilon",
        "layernorm_epsilon",
        "norm_epsilon",
    ),
    "max_position_embeddings": ("n_positions", "max_seq_len", "seq_length"),
}


@dataclass(eq=False)
class LayerKeys:
    """The keys of one layer type.

    Attributes:
        tables: the rope dicts that apply to it, strongest first. The first holds its scaling.
        own_table: the one among them that no other layer type shares.
        index: its first layer, for keys that hold one value for each layer.
    """

    config: Config
    layer_type: str | None = None
    rotates: bool = True
    tables: tuple[KeyPath, ...] = ()
    own_table: KeyPath | None = None
    index: int | None = None
    rules: LayerRules = field(default_factory=LayerRules)
    sources: list[Source] = field(default_factory=list)

    def note(self, name: str, value: object, origin: str) -> None:
        if isinstance(value, tuple):
            value = f"{len(value)} values"
        self.sources.append(Source(name, value if isinstance(value, str) else shown(value), origin))

    def top_name(self, name: str) -> str:
        """What the architecture calls `name` at the top level, for this layer type."""
        return self.rules.keys.get(name, self.config.architecture.keys.get(name, name))

    def default(self, name: str) -> Found | None:
        value = self.rules.defaults.get(name, self.config.architecture.defaults.get(name))
        return None if value is None else Found(value, self.config.default_origin)

    def scaling_key(self, name: str) -> Found | None:
        return self.config.get(*self.tables[0], name) if self.tables else None

    def size(self, name: str) -> Found | None:
        """A size of the model. A null one is worked out from the others, not given its default."""
        own = self.top_name(name)
        if found := self._per_layer(name) or self.config.get(own):
            return found
        if name in self.rules.defaults and self.config.get("per_layer_config") is None:
            return self.default(name)
        for other in (name, *SPELLINGS.get(name, ())):
            if found := self.config.get(other):
                return found
        derived = name in ("head_dim", "num_key_value_heads") and self.config.is_null(own)
        return None if derived else self.default(name)

    def _per_layer(self, name: str) -> Found | None:
        found = self.config.get("per_layer_config")
        for layer in found.to(dict[str, dict[str, Any]]) if found else ():
            if layer.isdecimal() and int(layer) == self.index:
                return self.config.get("per_layer_config", layer, name)
        return None

    def candidates(self, name: str, *, heeded: bool = True) -> tuple[list[Found], list[Found]]:
        """The stated values of `name`: those that transformers reads, and those it passes over."""
        architecture = self.config.architecture
        own = self.top_name(name)
        first = [self.config.get(*table, name) for table in self.tables]
        first.append(self._of_layer(self.config.get(own)))
        others = () if name in self.rules.keys else (name, *SPELLINGS.get(name, ()))
        second = [self.config.get(other) for other in others if other != own]
        if not architecture.known:
            first, second = first + second, []
        elif not heeded or name in architecture.ignores:
            first, second = [], first + second
        return [found for found in first if found], [found for found in second if found]

    def _of_layer(self, found: Found | None) -> Found | None:
        if found is None or self.index is None or not isinstance(found.value, list):
            return found
        if self.index >= len(found.value):
            raise InputError(f"{found.origin} has no entry for layer {self.index}")
        return found._replace(value=found.value[self.index])

    def choose(
        self,
        read: Sequence[Found],
        passed_over: Sequence[Found],
        default: Found,
        meaning: Callable[[Found], object],
    ) -> Found:
        """The value that transformers takes, unless the user set another. Dissent is warned of."""
        stated = [*read, *passed_over]
        taken = next(iter([*(found for found in stated if found.overridden), *read]), default)
        for found in stated:
            if meaning(found) == meaning(taken) or (taken.overridden and found in read):
                continue
            self.config.warn(
                f"{found.origin} is {shown(found.value)}, which {TRANSFORMERS} ignores here "
                f"and other engines may not: {shown(taken.value)} ({taken.origin}) is taken. "
                f"--set {self.config.label(found.path)}={shown(found.value)} takes the other"
            )
        return taken
