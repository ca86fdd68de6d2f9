"""The pure core. Start at rules.py."""
