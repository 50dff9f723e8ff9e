"""What each subcommand of `slidebag` does. cli.py imports one only when it is called."""
