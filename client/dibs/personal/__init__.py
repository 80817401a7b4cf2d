"""A personal cluster: its folder, starting and stopping it, and the keeper that watches over it."""
