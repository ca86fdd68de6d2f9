"""Short ways to write the parts of a request."""

HAIKU_4_5 = "claude-haiku-4-5"


def text(words, **more):
    return {"type": "text", "text": words, **more}


def message(role, blocks):
    content = [text(block) if isinstance(block, str) else block for block in blocks]
    return {"role": role, "content": content}


def user(*blocks):
    return message("user", blocks)


def assistant(*blocks):
    return message("assistant", blocks)


def system(*blocks):
    return message("system", blocks)


def call(call_id="a"):
    return {"type": "tool_use", "id": call_id, "name": "add", "input": {}}


def result(call_id="a", **more):
    return {"type": "tool_result", "tool_use_id": call_id, **more}


def tool(name="add", schema=None, **more):
    return {"name": name, "input_schema": schema or {"type": "object"}, **more}


def cached(words, ttl="5m"):
    return text(words, cache_control={"type": "ephemeral", "ttl": ttl})


HI = user("Hi")
