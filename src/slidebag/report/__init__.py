"""Tables, figures and heatmaps."""
