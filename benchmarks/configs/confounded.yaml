# Builds the tables of docs/results.md, which also says how to get the data.
cohorts:
  confounded: &mosaics
    samples: confounded/samples.csv
    tiles: {mpp: 0.972, size: 96}
    note: "Mosaics of PatchCamelyon tiles, not Camelyon16 slides."
  scanner: {<<: *mosaics, samples: scanner/samples.csv}
experiments:
  baseline: {cohort: confounded, encoder: resnet18, aggregator: clam_sb, seeds: 5, epochs: 30}
  ibmil: {from: baseline, method: ibmil, clusters: 8}
  evidence_tiles: {from: baseline, method: tile_finetune, top_k: 32}
  evidence: {from: evidence_tiles, method: retrain}
tables:
  confounded:
    rows:
      - baseline
      - ibmil
      - {experiment: baseline, set: {augment: mocov2}}
      - {experiment: baseline, set: {stain: macenko}}
      - {experiment: ibmil, set: {stain: macenko}}
  scanner: {set: {cohort: scanner, seeds: 3}, rows: [baseline, evidence_tiles, evidence]}
