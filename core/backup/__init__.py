"""Back up boxes to a `.tar.gz` archive while they are in use, and restore them."""
