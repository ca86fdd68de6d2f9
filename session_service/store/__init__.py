"""Where sessions are kept. Start at interface.py."""
