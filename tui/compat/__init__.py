"""Every use of the private APIs of Textual and Rich. Check this package when upgrading either library."""
