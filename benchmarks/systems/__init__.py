"""Each system under test: how to start it, and how to talk to it."""
