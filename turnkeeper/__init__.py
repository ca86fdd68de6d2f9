"""Talk to an agent while it works, without breaking the conversation."""
