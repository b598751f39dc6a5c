"""State estimation by teacher forcing."""
