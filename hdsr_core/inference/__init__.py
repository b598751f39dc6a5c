"""Per-subject estimates, with the shared parameters fixed."""
