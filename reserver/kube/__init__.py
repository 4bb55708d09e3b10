"""The API server as the rest of the program sees it: records in, actions out."""
