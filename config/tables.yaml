# Every table and figure of both papers, defined once. config.yaml (the demo) and paper.yaml (the real data sets)
# include this file, and add the cohorts, the sweeps, and whichever settings differ from the papers'.

experiments:
  # Li et al., "Task-specific fine-tuning via variational information bottleneck", CVPR 2023
  baseline: {encoder: resnet50_trunc, aggregator: clam_sb, recipe: vib, seeds: 5}
  stage1: {from: baseline, method: vib, beta: 0.1, top_k: 512}
  stage2: {from: stage1, method: finetune, backbone_lr: 1.0e-5}
  stage2_random: {from: stage2, selection: random}
  stage3: {from: stage2, method: retrain}
  supervised_tiles: {from: baseline, method: tile_finetune, tile_labels: outlines}
  supervised: {from: supervised_tiles, method: retrain} # its "Full supervision" row
  # Not in that paper
  stable2: {from: stage1, method: stable_finetune}
  stable3: {from: stable2, method: retrain}
  evidence_tiles: {from: supervised_tiles, tile_labels: evidence}
  evidence: {from: evidence_tiles, method: retrain}
  # Lin et al., "Interventional bag multi-instance learning", CVPR 2023
  ibmil_baseline: {encoder: resnet18, aggregator: abmil, decision: youden, seeds: 5}
  ibmil: {from: ibmil_baseline, method: ibmil, clusters: 8}
  cagan: {from: ibmil_baseline, stain: cagan}
  remix: {from: ibmil_baseline, method: remix} # which its supplement discusses, and does not run

sweeps:
  aggregators: [mean, max, abmil, clam_sb, dsmil, transmil, dtfd]

test_sets:
  corrupted_1: {corruption: [jpeg, brightness, hue], severity: 1}
  corrupted_2: {corruption: [jpeg, brightness, hue], severity: 2} # the paper's
  corrupted_3: {corruption: [jpeg, brightness, hue], severity: 3}
  corrupted_4: {corruption: [jpeg, brightness, hue], severity: 4}
  corrupted_5: {corruption: [jpeg, brightness, hue], severity: 5}

tables:
  vib_main:
    title: Each aggregator on frozen and on fine-tuned features
    vary: {cohort: vib_cohorts, aggregator: aggregators}
    rows: [{experiment: baseline, label: frozen}, {experiment: stage3, label: fine-tuned}]
  vib_cytology:
    title: Four-class cytology, on frozen and on fine-tuned features
    vary: {cohort: cytology_cohorts, aggregator: cytology_aggregators}
    rows: [{experiment: baseline, label: frozen}, {experiment: stage3, label: fine-tuned}]
  vib_stages:
    title: The three stages of VIB fine-tuning
    rows: [baseline, stage1, stage2, stage3, stage2_random]
  vib_supervision:
    title: Fine-tuning from slide labels, and from outlines
    rows:
      - {experiment: baseline, label: frozen}
      - {experiment: stage3, label: VIB}
      - {experiment: stable3, label: VIB with a stable stage 2}
      - {experiment: evidence, label: own evidence}
      - {experiment: supervised, label: full supervision}
  vib_backbone_lr:
    title: The encoder's learning rate in stage 2
    rows:
      - baseline
      - {experiment: stage2, vary: {backbone_lr: [1.0e-3, 5.0e-4, 1.0e-4, 5.0e-5, 1.0e-5, 5.0e-6, 1.0e-6]}}
  vib_top_k:
    title: The number of tiles that stage 1 predicts from
    rows: [{experiment: baseline, label: all}, {experiment: stage1, vary: {top_k: top_ks}}]
  vib_beta:
    title: The weight of the KL term in stage 1
    rows:
      - {experiment: baseline, label: upper bound}
      - {experiment: stage1, vary: {beta: [1.0e-3, 1.0e-2, 0.1, 1, 10, 100]}}
  vib_domain_shift:
    title: Clean, corrupted and external test slides
    test_sets: [test, corrupted_2, external, external_draw]
    rows: [{experiment: baseline, label: frozen}, {experiment: stage3, label: fine-tuned}]
  vib_severity:
    title: Corruption at each severity
    test_sets: [test, corrupted_1, corrupted_2, corrupted_3, corrupted_4, corrupted_5]
    rows: [{experiment: baseline, label: frozen}, {experiment: stage3, label: fine-tuned}]

  ibmil_main:
    title: Each aggregator and encoder, without and with IBMIL
    set: {distillation: maxs}
    vary: {cohort: ibmil_cohorts, encoder: encoders, aggregator: aggregators}
    rows: [ibmil_baseline, ibmil]
  ibmil_dtfd_detection:
    title: DTFD-MIL (MaxMinS) and the size of the dictionary, on detection
    set: {aggregator: dtfd}
    vary: {encoder: encoders}
    rows: [ibmil_baseline, {experiment: ibmil, vary: {clusters: [2, 4, 8, 16]}}]
  ibmil_dtfd_subtyping:
    title: DTFD-MIL (MaxMinS) and the size of the dictionary, on subtyping
    set: {aggregator: dtfd}
    vary: {cohort: subtyping_cohorts, encoder: encoders}
    rows: [ibmil_baseline, {experiment: ibmil, vary: {clusters: [2, 4, 8, 16]}}]
  ibmil_baselines:
    title: IBMIL beside augmentation, ReMix and stain normalisation
    rows:
      - {experiment: ibmil_baseline, label: ABMIL}
      - {experiment: ibmil_baseline, label: ABMIL + MoCo v2 augmentation, set: {augment: mocov2}}
      - {experiment: cagan, label: ABMIL + CAGAN}
      - {experiment: ibmil, label: ABMIL + IBMIL}
      - {experiment: remix, label: ABMIL + ReMix}
      - {experiment: ibmil_baseline, label: ABMIL + stain normalisation, vary: {stain: [macenko, reinhard]}}

figures:
  vib_stages: {kind: bars, table: vib_stages}
  vib_small_tumor: {kind: selection, experiment: stage1}
  vib_severity: {kind: severity, table: vib_severity}
  vib_corruptions: {kind: corruptions, experiment: baseline}
  ibmil_tsne: {kind: tsne, experiment: ibmil}
  ibmil_attention: {kind: attention, experiment: ibmil}
