"""Errors that the services and commands share."""


class SetupError(Exception):
    """A mistake in flags, configuration or surroundings, told in one line with its remedy."""


class ContentError(ValueError):
    """Content that cannot be shown to the model, with the reason in words for its sender."""
