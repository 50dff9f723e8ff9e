"""The public data sets that `slidebag fetch` knows."""

DATASETS = ("camelyon16", "camelyon17", "tcga_brca", "tcga_nsclc")
