"""What a model predicts. One folder for each kind."""
