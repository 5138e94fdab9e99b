"""One layer type's view of a config: where each of its keys is, and which of several wins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ropecheck.core.errors import InputError
from ropecheck.models.config.architectures import LayerRules
from ropecheck.models.config.text_config import TextConfig
from ropecheck.models.keys import TRANSFORMERS, KeyPath, KeyValue, format_value
from ropecheck.models.model import FieldSource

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
_DERIVED_IF_NULL = ("head_dim", "num_key_value_heads")
_REFUSED_IF_NULL = ("hidden_size", "num_attention_heads", "max_position_embeddings")


@dataclass(eq=False)
class LayerKeys:
    """The keys of one layer type.

    Attributes:
        tables: the rope dicts that apply to it, by priority. The first holds its scaling.
        own_table: the one among them that no other layer type shares.
        index: its first layer, for keys that hold one value for each layer.
    """

    config: TextConfig
    layer_type: str | None = None
    rotates: bool = True
    tables: tuple[KeyPath, ...] = ()
    own_table: KeyPath | None = None
    index: int | None = None
    rules: LayerRules = field(default_factory=LayerRules)
    sources: list[FieldSource] = field(default_factory=list)

    def record(self, name: str, value: object, origin: str) -> None:
        if isinstance(value, tuple):
            value = f"{len(value)} values"
        self.sources.append(
            FieldSource(name, value if isinstance(value, str) else format_value(value), origin)
        )

    def top_name(self, name: str) -> str:
        """What the architecture calls `name` at the top level, for this layer type."""
        return self.rules.keys.get(name, self.config.architecture.keys.get(name, name))

    def default(self, name: str) -> KeyValue | None:
        value = self.rules.defaults.get(name, self.config.architecture.defaults.get(name))
        return None if value is None else KeyValue(value, self.config.default_origin)

    def scaling_key(self, name: str) -> KeyValue | None:
        return self.config.find(*self.tables[0], name) if self.tables else None

    def size(self, name: str) -> KeyValue | None:
        """A size of the model, under any of its names, or else its default."""
        own = self.top_name(name)
        if found := self._per_layer(name) or self.config.find(own):
            return found
        if name in self.rules.defaults and self.config.find("per_layer_config") is None:
            return self.default(name)
        for other in (name, *SPELLINGS.get(name, ())):
            if found := self.config.find(other):
                return found
        if name in _DERIVED_IF_NULL and self.config.is_null(own):
            return None
        if name in _REFUSED_IF_NULL:
            self.config.refuse_null(own)
        return self.default(name)

    def states(self, name: str) -> bool:
        """Whether the config itself gives this size, rather than a default."""
        found = self.size(name)
        return found is not None and bool(found.path)

    def is_null(self, name: str) -> bool:
        """Whether the config gives `name` as null, and nowhere gives it a value."""
        config = self.config
        tables = [config.find(*table) for table in self.tables]
        is_null = config.is_null(self.top_name(name)) or any(
            table and table.value.get(name, 0) is None for table in tables
        )
        return is_null and not self.candidates(name)[0]

    def _per_layer(self, name: str) -> KeyValue | None:
        found = self.config.find("per_layer_config")
        for layer in found.to(dict[str, dict[str, Any]]) if found else ():
            if layer.isdecimal() and int(layer) == self.index:
                return self.config.find("per_layer_config", layer, name)
        return None

    def candidates(
        self, name: str, *, is_read: bool = True
    ) -> tuple[list[KeyValue], list[KeyValue]]:
        """The stated values of `name`: those that transformers reads, and those that it ignores."""
        architecture = self.config.architecture
        own = self.top_name(name)
        first = [self.config.find(*table, name) for table in self.tables]
        first.append(self._of_layer(self.config.find(own)))
        others = () if name in self.rules.keys else (name, *SPELLINGS.get(name, ()))
        second = [self.config.find(other) for other in others if other != own]
        if not architecture.in_transformers:
            first, second = first + second, []
        elif not is_read or name in architecture.ignores:
            first, second = [], first + second
        return [found for found in first if found], [found for found in second if found]

    def _of_layer(self, found: KeyValue | None) -> KeyValue | None:
        if found is None or self.index is None or not isinstance(found.value, list):
            return found
        if self.index >= len(found.value):
            raise InputError(f"{found.origin} has no entry for layer {self.index}")
        return found._replace(value=found.value[self.index])

    def choose(
        self,
        read: Sequence[KeyValue],
        ignored: Sequence[KeyValue],
        default: KeyValue,
        meaning: Callable[[KeyValue], object],
    ) -> KeyValue:
        """The value that transformers takes, unless the user set another. Warns of any other."""
        stated = [*read, *ignored]
        taken = next(iter([*(found for found in stated if found.overridden), *read]), default)
        for found in stated:
            if meaning(found) == meaning(taken) or (taken.overridden and found in read):
                continue
            value = format_value(found.value)
            if self.config.own_code and not taken.overridden and found in ignored:
                label = self.config.label(*found.path)
                raise InputError(
                    f"{found.origin} is {value}. {TRANSFORMERS} ignores it, but the model's own "
                    f"code ({self.config.own_code}) may not. Look there, and pass "
                    f"--set {label}={value} or --set {label}=null"
                )
            self.config.warn(
                f"{found.origin} is {value}, which {TRANSFORMERS} ignores here and other engines "
                f"may not: {format_value(taken.value)} ({taken.origin}) is taken. "
                f"--set {self.config.label(*found.path)}={value} takes the other"
            )
        return taken
