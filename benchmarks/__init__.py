"""Speed, memory and accuracy. Every figure is a ratio or a count from runs made side by side."""
