"""Arguments in, tables out. Private."""
