"""Records of real work, turned into scenarios for `dibs simulate`."""
