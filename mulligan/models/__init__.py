"""Chat back ends, rendering and parsing. Private."""
