"""What this machine really has, and how much of it is in use."""
