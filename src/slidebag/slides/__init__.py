"""Reading slides, finding tissue and laying tiles. Knows nothing of models."""
