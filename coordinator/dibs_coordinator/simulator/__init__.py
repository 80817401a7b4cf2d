"""The live core under a virtual clock, with stand-ins for the agents."""
