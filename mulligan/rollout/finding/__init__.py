"""Finding a task's known-good calls: in a model's plays of it, or in logs that ended well."""
