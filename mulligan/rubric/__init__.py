"""The rubric and its two judges. Private."""
