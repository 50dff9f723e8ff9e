# Builds the tables of docs/results.md, which also says how to get the data.
cohorts:
  nodes: &mosaics
    samples: nodes/samples.csv
    tiles: {mpp: 0.972, size: 96}
    note: "Mosaics of PatchCamelyon tiles, not Camelyon16 slides."
  nodes1: {<<: *mosaics, samples: nodes1/samples.csv}
  nodes2: {<<: *mosaics, samples: nodes2/samples.csv}
  swapped: {<<: *mosaics, samples: swapped/samples.csv}
sweeps:
  cohorts: [nodes, nodes1, nodes2]
experiments:
  baseline: {cohort: nodes, encoder: resnet18, aggregator: clam_sb, seeds: 3, epochs: 30}
  stage1: {from: baseline, method: vib, beta: 0.1, top_k: 16}
  stage2: {from: stage1, method: finetune, trainable_blocks: 2, epochs: 12}
  stage2_random: {from: stage2, selection: random}
  stage3: {from: stage2, method: retrain}
  stable2: {from: stage1, method: stable_finetune, trainable_blocks: 2, epochs: 6}
  stable3: {from: stable2, method: retrain}
  evidence_tiles: {from: baseline, method: tile_finetune, tile_labels: evidence, top_k: 32}
  evidence: {from: evidence_tiles, method: retrain}
  outlines_tiles: {from: evidence_tiles, tile_labels: outlines}
  outlines: {from: outlines_tiles, method: retrain}
  remix: {from: baseline, method: remix}
  top_32: {from: stage1, top_k: 32}
  dino: {from: baseline, encoder: dinov2_small, input_size: 98}
  adapted_tiles: {from: dino, method: tile_finetune, top_k: 32, lora_rank: 8, trainable_blocks: 6}
  adapted: {from: adapted_tiles, method: retrain}
  abmil: {cohort: nodes, encoder: resnet18, aggregator: abmil, decision: youden, seeds: 3}
  abmil_ibmil: {from: abmil, method: ibmil, clusters: 8}
  abmil_remix: {from: abmil, method: remix}
  abmil_cagan: {from: abmil, stain: cagan, stain_width: 16, stain_steps: 600}
test_sets:
  corrupted: {corruption: [jpeg, brightness, hue], severity: 2}
  noise: {corruption: gaussian_noise, severity: 1} # the random look holds nothing like these two
  pixelated: {corruption: pixelate, severity: 2}
tables:
  finetuning:
    vary: {cohort: cohorts}
    rows: [baseline, evidence_tiles, evidence, outlines_tiles, outlines, stable2, stable3]
  shift: {vary: {cohort: cohorts}, rows: [baseline, evidence_tiles, evidence], test_sets: [test, corrupted]}
  other_tiles: {set: {cohort: swapped}, rows: [baseline, evidence_tiles, evidence, outlines_tiles, outlines]}
  low_rank: {rows: [dino, adapted_tiles, adapted]}
  cascade: {rows: [dino, {experiment: dino, vary: {selector: [stage1, top_32]}}]}
  unseen_shift: {rows: [baseline, evidence_tiles, evidence], test_sets: [noise, pixelated]}
  stages: {rows: [baseline, stage1, stage2, stage3, stage2_random]}
  backbone_lr:
    set: {seeds: 1}
    rows: [baseline, {experiment: stage2, vary: {backbone_lr: [1.0e-3, 5.0e-4, 1.0e-4, 5.0e-5, 1.0e-5, 5.0e-6, 1.0e-6]}}]
  top_k: {rows: [baseline, {experiment: stage1, vary: {top_k: [4, 8, 16, 32, 64]}}]}
  beta: {rows: [baseline, {experiment: stage1, vary: {beta: [1.0e-3, 1.0e-2, 0.1, 1, 10, 100]}}]}
  dictionary:
    set: {aggregator: dtfd}
    rows: [abmil, {experiment: abmil_ibmil, vary: {clusters: [2, 4, 8, 16]}}]
  alternatives:
    rows: [abmil, {experiment: abmil, set: {augment: mocov2}}, abmil_cagan, abmil_remix, abmil_ibmil]
  int8: {rows: [{experiment: baseline, set: {seeds: 10}, vary: {precision: [fp32, int8]}}]}
  remix:
    vary: {aggregator: [abmil, clam_sb]}
    rows: [baseline, remix]
  mixes:
    set: {aggregator: abmil}
    rows: [baseline, {experiment: remix, vary: {mix: [replace, append, interpolate, covary, joint]}}]
