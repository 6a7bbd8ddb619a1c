"""Finding credentials and personal values in a log, and putting pseudonyms in their place."""
