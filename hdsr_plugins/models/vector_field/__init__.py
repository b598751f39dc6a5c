"""A vector field or a map that is linear in its weights."""
