"""One folder for each aggregator: its declaration, and beside that its network."""
