"""The session service: admission, queues and the durable event log."""
