"""Records, the recipe, the run folder and errors. Private."""
