"""One module or folder for each built-in encoder. Any other name is timm's."""
