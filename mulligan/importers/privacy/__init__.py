"""Finds credentials and personal values in logs, and replaces them with pseudonyms."""
