"""What each paper adds to a run, around any aggregator."""
