"""Git in a container. Nothing that git would run on the host changes without the owner's confirm."""
