"""The gateway and its services. This package never imports Textual."""
