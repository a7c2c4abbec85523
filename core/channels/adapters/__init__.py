"""One `ChannelAdapter` module for each chat service, imported only if that service is configured."""
