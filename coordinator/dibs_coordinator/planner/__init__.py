"""Where and when flexible jobs run, for the least carbon. Like the core, it has no clock, socket or database."""
