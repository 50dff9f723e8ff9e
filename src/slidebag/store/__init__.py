"""Results named by what they are: specs and their keys, paths, manifests, tasks and receipts."""
