"""The dialects that have no index of their own: any container with any payload, behind the chunk interface."""
