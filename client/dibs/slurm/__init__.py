"""Slurm's commands, as a translation onto the SDK. docs/slurm.md is their manual."""
