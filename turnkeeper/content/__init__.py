"""Makes what clients and tools supply acceptable to the model's API, once, on entry."""

from turnkeeper.content.attachments import clean_attachment
from turnkeeper.content.definitions import check_tool_definition, input_schema_of
from turnkeeper.content.outputs import clean_output
from turnkeeper.content.text import clean_text, cut_middle
from turnkeeper.errors import ContentError

__all__ = [
    "ContentError",
    "check_tool_definition",
    "clean_attachment",
    "clean_output",
    "clean_text",
    "cut_middle",
    "input_schema_of",
]
