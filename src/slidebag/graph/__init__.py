"""From a config and its cohorts to jobs, what each waits for, and what each asks of the machine."""
