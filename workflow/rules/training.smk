use rule stored as train with:
    """Train all seeds and folds of a cell on bags of features: a baseline, stage 1, stage 3, IBMIL or ReMix."""
    input:
        features=plan.input("features"),
        dictionaries=plan.input("dictionaries"),  # for IBMIL
    output:
        "results/store/receipts/train/{step}-{job}.json",


use rule stored as finetune with:
    """Stage 2: train the encoder on each slide's top K tiles, for one seed and fold."""
    input:
        guide=plan.input("guide"),  # stage 1, which ranks the tiles by their features
        features=plan.input("features"),
        weights=plan.input("weights"),
    output:
        "results/store/receipts/finetune/{step}-{job}.json",


use rule stored as train_tiles with:
    """Train the encoder to classify single tiles, by their outlines or its own evidence, for one seed and fold."""
    input:
        guide=plan.input("guide"),  # the baseline, which gives the first evidence
        features=plan.input("features"),
        weights=plan.input("weights"),
    output:
        "results/store/receipts/train_tiles/{step}-{job}.json",


use rule stored as dictionary with:
    """Cluster the training slides' bag embeddings into IBMIL's confounder dictionary."""
    input:
        runs=plan.input("runs"),
    output:
        "results/store/receipts/dictionary/{step}-{job}.json",


use rule stored as predict with:
    """Score a test set, and the validation slides, with all of a table's runs. No label is read."""
    input:
        runs=plan.input("runs"),
        features=plan.input("features"),
        weights=plan.input("weights"),  # for stage 2, which encodes the tiles that it chooses
    output:
        "results/store/receipts/predict/{step}-{job}.json",
