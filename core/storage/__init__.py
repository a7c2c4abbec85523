"""SQLite storage: the `Database` class, the box migrations, and the stores of shared tables."""
