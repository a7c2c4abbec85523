"""Run commands and file operations in a Podman container or on the host.

This package imports no other muntin package.
"""
