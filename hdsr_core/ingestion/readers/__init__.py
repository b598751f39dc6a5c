"""One reader per file format. Each imports its third-party library only when it reads a file."""
