"""Running a user's `Environment`. What its tools do is observed, and never declared. Private."""
