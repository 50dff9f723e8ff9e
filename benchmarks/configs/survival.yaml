# Builds the kidney tables of docs/targets.md and docs/validation.md. The first also says how to get the data.
cohorts:
  kidney: {samples: labels.csv, features: pt_files, clinical: clinical.csv, unit: patient}
  by_site: {from: kidney, group_folds: center}
  survival: {from: kidney, target: {kind: survival, time: OS.time, event: OS}}
  survival_papillary: {from: survival, samples: labels_PRCC.csv} # benchmarks/kidney_subtypes.py writes these sheets
  survival_chromophobe: {from: survival, samples: labels_CHRCC.csv}
experiments:
  clam: {cohort: survival}
  abmil: {from: clam, aggregator: abmil}
  subtypes: {cohort: kidney, seeds: 1, epochs: 10}
tables:
  survival: {rows: [clam, abmil]}
  other_cancers: {rows: [clam], vary: {cohort: [survival_papillary, survival_chromophobe]}}
  sites: {rows: [{experiment: subtypes, vary: {cohort: [kidney, by_site]}}]}
targets: [survival, other_cancers, sites]
