"""Mutable screen state, and what keys, mouse events and gateway pushes do to it. One class for each job."""
