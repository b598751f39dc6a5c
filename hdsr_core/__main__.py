"""Runs the `hdsr` command as `python -m hdsr_core`."""

from hdsr_core.cli import main

if __name__ == "__main__":
    main(prog_name="hdsr")
