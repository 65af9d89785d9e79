"""Records on disk, statistics, verdicts and comparison. Nothing here imports torch."""
