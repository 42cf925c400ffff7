"""How each of the other dialects frames its records. A container knows nothing of what they hold."""
