# The demo: every table and figure of both papers, on small synthetic slides, with short training.
# It runs only when you give no config of your own. README.md beside this file describes every key.
include: tables

cohorts:
  synthetic_detection:
    synthetic: {task: detection, slides: 56}
    tiles: {mpp: 1.0, size: 64}
  synthetic_subtyping:
    synthetic: {task: subtyping, slides: 48}
    tiles: {mpp: 1.0, size: 64}
  synthetic_cytology:
    synthetic: {task: cytology, slides: 48}
    tiles: {mpp: 1.0, size: 64, overlap: 6, tissue: cytology}
  synthetic_external:
    synthetic: {task: detection, slides: 24, centers: [C, D], seed: 1}
    tiles: {mpp: 1.0, size: 64}

# A few hundred steps in all, so the learning rates are higher than the papers'. That is still too few for stages 1
# and 2 to learn reliably: the demo shows the workflow, and docs/results.md what the methods do.
experiments:
  baseline: {cohort: synthetic_detection, seeds: 2, epochs: 10, lr: 5.0e-4, landmarks: 8}
  stage1: {top_k: 4}
  stage2: {epochs: 1, lr: 5.0e-4}
  stable2: {epochs: 1, lr: 5.0e-4}
  supervised_tiles: {top_k: 8}
  cagan: {stain_width: 4, stain_steps: 40, stain_content: 0} # its content loss would download VGG-16
  ibmil_baseline: {cohort: synthetic_detection, seeds: 2, epochs: 8, lr: 1.0e-3, landmarks: 8}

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
