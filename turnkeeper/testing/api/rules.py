"""Everything that the API checks in a request's body."""

from collections.abc import Collection

from turnkeeper.testing.api.body import Json, blocks_of
from turnkeeper.testing.api.history import check_history, check_text, turns_of
from turnkeeper.testing.api.media import Media
from turnkeeper.testing.api.models import MODELS, Traits
from turnkeeper.testing.api.parameters import check_parameters
from turnkeeper.testing.api.prompt import Prompt, read_prompt
from turnkeeper.testing.api.rejection import Rejection
from turnkeeper.testing.api.shapes import check_shapes
from turnkeeper.testing.api.signatures import check_signatures

MAX_REQUEST_BYTES = 32_000_000


def check_request(
    body: Json,
    *,
    context_window: int | None = None,
    betas: Collection[str] = (),
    resumes_pause: bool = False,
) -> Prompt:
    """Raise `Rejection` where the API would refuse this body; else give its token counts.

    `resumes_pause` says that the last message is a reply that stopped with `pause_turn`, which
    may be sent back last. The body alone cannot tell that from a prefill.
    """
    check_shapes(body)
    traits = traits_of(body["model"])
    check_parameters(body, traits, betas)
    for index, block in enumerate(blocks_of(body.get("system"))):
        check_text(f"system.{index}", block)
    turns = turns_of(body["messages"])
    check_history(turns, traits, resumes_pause=resumes_pause)
    binding = (body.get("thinking") or {}).get("block_binding") or {}
    lenient = binding.get("prefix_mismatch_behavior") == "drop_block"
    check_signatures(body, turns, bound=traits.binds_thinking and not lenient)
    prompt = read_prompt(body, turns, Media(traits.max_images_or_pages))
    window = context_window or traits.context_window
    if prompt.tokens > window:
        raise Rejection(f"prompt is too long: {prompt.tokens} tokens > {window} maximum")
    return prompt


def traits_of(model: str) -> Traits:
    if model not in MODELS:
        raise Rejection(f"model: {model}", status=404)
    return MODELS[model]
