"""Every scheduling decision. Events go in and effects come out; there is no clock, socket or database."""
