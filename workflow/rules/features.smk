use rule stored as synthesize with:
    """Make a synthetic cohort's slides."""
    output:
        "results/store/receipts/synthesize/{step}-{job}.json",


use rule stored as tile with:
    """Find the tissue in a shard of slides, and lay tiles on it."""
    input:
        slides=plan.input("slides"),  # if they are synthetic
    output:
        "results/store/receipts/tile/{step}-{job}.json",


use rule stored as weights with:
    """Fetch and check an encoder's weights, once, on the submitting node."""
    output:
        "results/store/receipts/weights/{step}-{job}.json",
    localrule: True


use rule stored as learn_stain with:
    """Train a stain normaliser on one fold's training slides."""
    input:
        tiles=plan.input("tiles"),
        weights=plan.input("weights"),  # of the network behind its content loss
    output:
        "results/store/receipts/learn_stain/{step}-{job}.json",


use rule stored as encode with:
    """Encode a shard of slides, with all the encoders that can share one reading of them."""
    input:
        tiles=plan.input("tiles"),
        weights=plan.input("weights"),
        tuned=plan.input("tuned"),  # in stage 3, the encoders that were fine-tuned
        stain=plan.input("stain"),  # if it is learned
        selector=plan.input("selector"),  # in a cascade, the stage 1 that chooses the tiles
        screened=plan.input("screened"),  # and the features by which it does
    output:
        "results/store/receipts/encode/{step}-{job}.json",


use rule stored as corrupt with:
    """Encode a shard of test slides with their pixels corrupted, on the clean slides' tiles."""
    input:
        tiles=plan.input("tiles"),
        weights=plan.input("weights"),
        tuned=plan.input("tuned"),
        stain=plan.input("stain"),
        selector=plan.input("selector"),
        screened=plan.input("screened"),
    output:
        "results/store/receipts/corrupt/{step}-{job}.json",


use rule stored as import_features with:
    """Check a shard of another tool's feature files, and copy them into the store."""
    output:
        "results/store/receipts/import_features/{step}-{job}.json",


use rule stored as average with:
    """Take each slide's mean feature, by which slides that are unlike the training data are told."""
    input:
        features=plan.input("features"),
    output:
        "results/store/receipts/average/{step}-{job}.json",
