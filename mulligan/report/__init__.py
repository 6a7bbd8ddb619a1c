"""This private package turns findings into tables, and shows them in the terminal, in sheets and in the report."""
