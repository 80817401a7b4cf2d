"""The aiohttp front: the users' API and the agents' link."""
