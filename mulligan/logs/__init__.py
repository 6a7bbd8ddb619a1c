"""Outside episodes: reading and redacting them, and what can be said of a turn without running it."""
