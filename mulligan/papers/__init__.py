"""What only reproduces a paper: the reflection and memory suites, and the forecast of mistakes. Private."""
