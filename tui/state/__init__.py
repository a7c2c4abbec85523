"""The screen's state as immutable values, and pure functions of them."""
