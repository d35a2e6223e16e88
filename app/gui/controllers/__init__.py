"""One controller for each page, one for the session list and one for the server's card. None imports another."""
