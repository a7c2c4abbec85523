"""Implementations of the `Runner` protocol, which drive a turn."""
