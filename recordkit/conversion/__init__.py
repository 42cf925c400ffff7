"""Other formats in and out, one module each, and the pipeline between them."""
