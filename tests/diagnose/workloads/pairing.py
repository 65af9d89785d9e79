"""Starting the timed loops of a pair of runs together, so that they meet the same load."""

import os
import time
from pathlib import Path


def wait_for_the_other():
    if folder := os.environ.get("PAIR_FOLDER"):
        (Path(folder) / str(os.getpid())).mkdir()
        while len(list(Path(folder).iterdir())) < 2:
            time.sleep(0.002)
