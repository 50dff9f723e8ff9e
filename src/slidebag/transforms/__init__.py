"""What is done to pixels on their way to an encoder. Images are (B, 3, H, W), from 0 to 255."""
