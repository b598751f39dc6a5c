"""Sources of several files: their listing, the subject and trial in each name, and the BIDS layout."""
