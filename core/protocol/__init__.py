"""The messages between clients and the gateway. The only dependency is msgspec, so clients start fast."""

VERSION = "0.1.0"
