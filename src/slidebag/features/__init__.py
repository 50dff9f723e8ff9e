"""From tiles to features: encoders, pixel transforms, extraction and the files that hold the result."""
