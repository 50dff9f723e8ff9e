"""What the user wrote: the config, its experiments and its tables. No data is read here."""
