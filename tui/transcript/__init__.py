"""A session's transcript: its view state, which is independent of Textual, and the widget that draws it."""
