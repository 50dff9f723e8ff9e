# The demo: every table and figure of both papers, on small synthetic slides, with short training.
# It runs only when you give no config of your own. README.md beside this file describes every key.
include: tables

cohorts:
  synthetic_detection:
    synthetic: {task: detection, slides: 96}
    tiles: {mpp: 2.0, size: 32}
  synthetic_subtyping:
    synthetic: {task: subtyping, slides: 48}
    tiles: {mpp: 2.0, size: 32}
  synthetic_cytology:
    synthetic: {task: cytology, slides: 64}
    tiles: {mpp: 2.0, size: 32, overlap: 3, tissue: cytology}
  synthetic_external:
    synthetic: {task: detection, slides: 24, centers: [C, D], seed: 1}
    tiles: {mpp: 2.0, size: 32}

# A run is a few hundred steps, so the networks are narrower than the papers' and the learning rates higher. Frozen
# features would solve this task too, given more steps: docs/results.md has what the methods do on real tissue.
experiments:
  baseline: &small
    cohort: synthetic_detection
    seeds: 1
    epochs: 6
    lr: 2.0e-4
    width: 64
    attention_width: 32
    landmarks: 8
    decision: youden
  stage1: {top_k: 2, epochs: 14, lr: 5.0e-4, balanced: false}
  stage2: {epochs: 2, backbone_lr: 5.0e-5}
  stable2: {epochs: 2, backbone_lr: 5.0e-5}
  supervised_tiles: {top_k: 8, backbone_lr: 4.0e-4}
  cagan: {stain_width: 4, stain_steps: 40, stain_content: 0} # its content loss would download VGG-16
  ibmil_baseline: {<<: *small, epochs: 10, lr: 8.0e-4}

tables:
  vib_stages: {set: {seeds: 2}}
  vib_cytology: {set: {epochs: 20, lr: 2.0e-3, calibrate: true}}
  ibmil_dtfd_subtyping: {set: {epochs: 30}}

test_sets:
  external: {cohort: synthetic_external}
  external_draw: {cohort: synthetic_external, draw: 16}

sweeps:
  encoders: [resnet18, resnet50_trunc]
  top_ks: [1, 2, 4, 8, 16]
  vib_cohorts: [synthetic_detection]
  ibmil_cohorts: [synthetic_detection]
  subtyping_cohorts: [synthetic_subtyping]
  cytology_cohorts: [synthetic_cytology]
  cytology_aggregators: [clam_sb]
