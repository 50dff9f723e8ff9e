"""What each rule does: a task in, files in the store out. Each step skips whatever is already there."""
