"""The tools that a model can call, their registry, and the executor that authorizes and runs each call."""
