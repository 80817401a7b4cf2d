"""The `dibs` command. Commands parse, call the client and print; they decide nothing."""
