"""Built-in hierarchizers, which map a subject's code to its weights."""
