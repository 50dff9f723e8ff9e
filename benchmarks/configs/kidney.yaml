# Builds the tables of docs/results.md, which also says how to get the data.
cohorts:
  kidney: {samples: labels.csv, features: pt_files, splits: [splits_0.csv, splits_1.csv, splits_2.csv]}
experiments:
  baseline: {seeds: 1, epochs: 10, landmarks: 16}
  ibmil: {from: baseline, method: ibmil, clusters: 8}
tables:
  kidney:
    vary: {aggregator: [mean, max, abmil, clam_sb, dsmil, transmil, dtfd]}
    rows: [baseline, ibmil]
