"""Built-in encoders, and the two libraries whose models load by name: timm and transformers."""
