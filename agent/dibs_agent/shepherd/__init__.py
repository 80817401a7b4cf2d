"""The small processes that start tasks and outlive the agent. They import as little as they can."""
