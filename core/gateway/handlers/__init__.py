"""One handler for each request type, in one module for each area of the protocol."""
