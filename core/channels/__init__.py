"""Chat service integration: admission of senders, storage of inbound messages, and delivery of replies."""
