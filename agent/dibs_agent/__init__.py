"""The agent: what is on this machine, confinement, shepherds, and the link."""
