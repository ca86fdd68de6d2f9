"""The models that the API knows, and how their rules differ."""

from dataclasses import dataclass

MAX_OUTPUT_TOKENS = 128_000

_VERSIONS = {
    "opus": ["5-6", "5-5", "5", "4-8", "4-7", "4-6", "4-5", "4-5-20251101"],
    "sonnet": ["5-6", "5-5", "5", "4-6"],
    "haiku": ["5-5", "4-5", "4-5-20251001"],
    "fable": ["5-2", "5-1", "5"],
    "mythos": ["5-2", "5-1", "5"],
}


@dataclass(frozen=True)
class Traits:
    context_window: int
    takes_prefill: bool
    takes_system_messages: bool
    takes_forced_tools: bool
    binds_thinking: bool
    limits_strict_schemas: bool
    thinking_types: frozenset[str]

    @property
    def max_images_or_pages(self) -> int:
        return 600 if self.context_window > 200_000 else 100


def _traits(line: str, version: str) -> Traits:
    number = float(".".join(version.split("-")[:2]))
    own_numbering = line in ("fable", "mythos")
    recent = number >= (5.1 if own_numbering else 5.5)
    always_thinks = own_numbering or number >= (5.5 if line == "opus" else 5.6)
    thinking_types = {
        "adaptive": number > 4.5,
        "enabled": number < 4.7,
        "disabled": not always_thinks,
        "between_tools": number >= 5 and not always_thinks,
    }
    return Traits(
        context_window=1_000_000 if number > 4.5 else 200_000,
        takes_prefill=number < 4.6,
        takes_system_messages=number >= (5.5 if line == "sonnet" else 4.8),
        takes_forced_tools=not recent,
        binds_thinking=recent,
        limits_strict_schemas=number >= 5.6,
        thinking_types=frozenset(name for name, known in thinking_types.items() if known),
    )


MODELS = {
    f"claude-{line}-{version}": _traits(line, version)
    for line, versions in _VERSIONS.items()
    for version in versions
}
