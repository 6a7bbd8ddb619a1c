"""The episode loop, protocols, policies, users and playouts. Private."""
