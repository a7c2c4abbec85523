"""The process that runs commands and file operations. In a container it is PID 1.

It runs on the container's own Python, 3.9 or later, so it uses only the standard library.
"""
