"""The `Cohort` container, with its schema, validation and export. File parsing is in `hdsr_core.ingestion`."""
