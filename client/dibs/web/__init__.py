"""What is behind `dibs web`: a relay on this machine, so that a browser needs neither a socket nor a certificate."""
