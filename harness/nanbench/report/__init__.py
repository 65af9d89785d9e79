"""Records in, HTML and text out. Nothing here imports torch or a scenario."""
