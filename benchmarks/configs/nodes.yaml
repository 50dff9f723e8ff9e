# Builds the tables of docs/results.md, which also says how to get the data.
cohorts:
  nodes:
    samples: nodes/samples.csv
    tiles: {mpp: 0.972, size: 96}
    note: "Mosaics of PatchCamelyon tiles, not Camelyon16 slides."
experiments:
  baseline: {encoder: resnet18, aggregator: clam_sb, seeds: 3, epochs: 30}
  stage1: {from: baseline, method: vib, beta: 0.1, top_k: 16}
  stage2: {from: stage1, method: finetune, backbone_lr: 1.0e-5, trainable_blocks: 2, epochs: 12}
  stage3: {from: stage2, method: retrain}
  stage2_random: {from: stage2, selection: random}
  remix: {from: baseline, method: remix}
test_sets:
  corrupted: {corruption: [jpeg, brightness, hue], severity: 2}
tables:
  stages: {rows: [baseline, stage1, stage2, stage3, stage2_random]}
  shift: {rows: [baseline, stage3], test_sets: [test, corrupted]}
  int8: {rows: [{experiment: baseline, set: {seeds: 10}, vary: {precision: [fp32, int8]}}]}
  remix:
    vary: {aggregator: [abmil, clam_sb]}
    rows: [baseline, remix]
  mixes:
    set: {aggregator: abmil}
    rows: [baseline, {experiment: remix, vary: {mix: [replace, append, interpolate, covary, joint]}}]
