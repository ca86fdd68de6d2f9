"""Turnkeeper alone: at large sizes, under pressure, and through each interface and path."""
