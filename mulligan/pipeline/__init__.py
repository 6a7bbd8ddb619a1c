"""Stage order and resume. Private; import from `mulligan`."""
