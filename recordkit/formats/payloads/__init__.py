"""What the records of the other dialects hold, to fields and back. A payload knows nothing of their framing."""
