"""Protocols, policies, the episode loop and playouts. Private."""
