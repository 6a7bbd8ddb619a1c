"""The forms in which logs come. Each reader turns its own into OpenAI's messages, with blocks as their content."""
