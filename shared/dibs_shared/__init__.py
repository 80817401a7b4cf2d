"""The vocabulary that the client, the coordinator and the agent share. No I/O."""

VERSION = "0.2.0"
