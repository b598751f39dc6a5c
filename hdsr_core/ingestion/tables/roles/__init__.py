"""Classification of the non-key columns as channels, inputs or labels."""
