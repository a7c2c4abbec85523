"""The screen's widgets. They draw the state that they are given, and import no controller or overlay."""
