# Both papers on their real data sets. docs/papers.md lists each table's data, cost and differences in protocol.
#   slidebag fetch camelyon16 --to data/camelyon16      (likewise camelyon17, tcga_brca and tcga_nsclc)
include: [tables, published]

cohorts:
  camelyon16:
    samples: data/camelyon16/samples.csv
    tiles: {mpp: 0.5, size: 256, tolerance: 0.1} # both scanners' level 1: 0.486 and 0.453 µm/px
    val_fraction: 0.1
    published_slides: 399
  camelyon17:
    samples: data/camelyon17/samples.csv
    tiles: {mpp: 0.5, size: 256, tolerance: 0.1}
    relabel: {negative: normal, itc: null, micro: tumor, macro: tumor} # null leaves isolated tumour cells out
  tcga_brca:
    samples: data/tcga_brca/samples.csv
    tiles: {mpp: 0.5, size: 256}
    folds: 10
    val_fraction: 0.1
    published_slides: 1038
  tcga_nsclc:
    samples: data/tcga_nsclc/samples.csv
    tiles: {mpp: 0.5, size: 224}
    test_fraction: 0.2
    published_slides: 1046
  lbp_ceca: # private: for those who hold such slides
    samples: data/lbp_ceca/samples.csv
    tiles: {mpp: 0.5, size: 256, overlap: 25, tissue: cytology}
    classes: [Negative, ASC-US, LSIL, ASC-H/HSIL]
    test_fraction: 0.2
    published_slides: 1393

experiments:
  baseline: {cohort: camelyon16}
  ibmil_baseline: {cohort: camelyon16}

test_sets:
  external: {cohort: camelyon17}
  external_draw: {cohort: camelyon17, draw: 164}

sweeps:
  encoders: [resnet18, ctranspath, vit_small_mocov3]
  top_ks: [128, 256, 512, 1024, 2048]
  vib_cohorts: [camelyon16, {cohort: tcga_brca, seeds: 1}] # ten folds take the place of seeds
  ibmil_cohorts: [camelyon16, tcga_nsclc]
  subtyping_cohorts: [tcga_nsclc]
  cytology_cohorts: [lbp_ceca]
  cytology_aggregators: [mean, max, abmil, clam_sb, dsmil, transmil, dtfd]

tables:
  vib_backbone_lr: {set: {seeds: 1}} # one run, as in the paper

# Everything but vib_cytology, whose slides are private.
targets:
  [vib_main, vib_stages, vib_supervision, vib_backbone_lr, vib_top_k, vib_beta, vib_domain_shift, vib_severity,
   vib_small_tumor, vib_corruptions, ibmil_main, ibmil_dtfd_detection, ibmil_dtfd_subtyping, ibmil_baselines,
   ibmil_tsne, ibmil_attention, baseline, stage3, ibmil, report]
