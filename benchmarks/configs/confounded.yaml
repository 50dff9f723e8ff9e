# Builds the tables of docs/results.md, which also says how to get the data.
cohorts:
  confounded:
    samples: confounded/samples.csv
    tiles: {mpp: 0.972, size: 96}
    note: "Mosaics of PatchCamelyon tiles, not Camelyon16 slides."
experiments:
  baseline: {encoder: resnet18, aggregator: clam_sb, seeds: 5, epochs: 30}
  ibmil: {from: baseline, method: ibmil, clusters: 8}
tables:
  confounded:
    rows:
      - baseline
      - ibmil
      - {experiment: baseline, set: {augment: mocov2}}
      - {experiment: baseline, set: {stain: macenko}}
      - {experiment: ibmil, set: {stain: macenko}}
