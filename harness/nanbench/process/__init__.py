"""Starting, containing, waiting for and stopping a user's command, and reading what its processes report."""
