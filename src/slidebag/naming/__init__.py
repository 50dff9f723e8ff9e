"""What users' words and file names stand for."""
