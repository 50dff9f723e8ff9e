# Builds the mosaic tables of docs/targets.md and docs/validation.md. The first also says how to get the data.
cohorts:
  nodes:
    samples: nodes/samples.csv
    tiles: {mpp: 0.972, size: 96}
    note: "Mosaics of PatchCamelyon tiles, not Camelyon16 slides."
  share: {from: nodes, target: {kind: regression, column: tumor_share}}
experiments:
  clam: {cohort: share}
  abmil: {from: clam, aggregator: abmil}
  detection: {cohort: nodes, epochs: 10}
test_sets:
  blurred: {corruption: gaussian_blur, severity: 3} # needs the `corruptions` extra
tables:
  share: {rows: [clam, abmil]}
  unfamiliar: {rows: [detection], test_sets: [test, blurred]}
  operating_points:
    rows: [{experiment: detection, vary: {calibrate: [false, true], decision: [argmax, {sensitivity: 0.9}]}}]
targets: [share, unfamiliar, operating_points, detection]
