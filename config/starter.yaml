# Check this file with `slidebag check config.yaml`, and build everything in it with `slidebag run`.

cohorts:
  my_cohort:
    # Columns: path and label; optionally slide_id, patient_id, center, split, mpp, annotation and tissue_outline.
    samples: samples.csv
    tiles: {mpp: 0.5, size: 256} # 0.5 µm/px is about 20x
    # unit: patient # one bag and one prediction for all of a patient's slides
    # In place of the label's classes:
    # target: {kind: regression, column: my_marker}
    # target: {kind: survival, time: days, event: died}
    # Without a split column, patients are divided into five folds. Or choose one of:
    # test_fraction: 0.2
    # holdout_center: my_centre
    # group_folds: center
    # exclude: [a_slide_id]

experiments:
  baseline: {encoder: resnet50_trunc, aggregator: clam_sb, seeds: 3, epochs: 30}
  ibmil: {from: baseline, method: ibmil, clusters: 8}
  # Fine-tuning the encoder from slide labels, which wants a GPU. Add `tuned` to the table's rows too.
  # tiles: {from: baseline, method: tile_finetune}
  # tuned: {from: tiles, method: retrain}
  # Or as in the VIB paper, with stage3 as the row:
  # stage1: {from: baseline, method: vib, top_k: 512}
  # stage2: {from: stage1, method: finetune}
  # stage3: {from: stage2, method: retrain}

tables:
  main: {rows: [baseline, ibmil]} # each row is compared with the first
