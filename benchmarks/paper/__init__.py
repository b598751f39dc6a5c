"""The experiments of Brenner et al. (2025). See README.md here."""
