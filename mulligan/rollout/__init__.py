"""The episode loop, protocols, policies, simulated users and playouts. This package is private."""
