"""Finding an origin by running the failing code again, inside the process that failed and behind a fence."""
