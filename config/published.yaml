# The papers' values, from their supplements and, for the VIB paper's main table, its authors' poster and web page.
# A table shows them only beside a cohort that has `published_slides` and is nearly that large.
tables:
  vib_main:
    published:
      - {experiment: baseline, cohort: camelyon16, aggregator: abmil, values: {f1: 0.828, auc: 0.851}}
      - {experiment: baseline, cohort: camelyon16, aggregator: dsmil, values: {f1: 0.857, auc: 0.892}}
      - {experiment: baseline, cohort: camelyon16, aggregator: clam_sb, values: {f1: 0.839, auc: 0.875}}
      - {experiment: baseline, cohort: camelyon16, aggregator: transmil, values: {f1: 0.846, auc: 0.883}}
      - {experiment: baseline, cohort: camelyon16, aggregator: dtfd, values: {f1: 0.882, auc: 0.932}}
      - {experiment: stage3, cohort: camelyon16, aggregator: clam_sb, values: {f1: 0.911, auc: 0.956}}
      - {experiment: stage3, cohort: camelyon16, aggregator: transmil, values: {f1: 0.923, auc: 0.967}}
      - {experiment: stage3, cohort: camelyon16, aggregator: dtfd, values: {f1: 0.921, auc: 0.962}}
      - {experiment: baseline, cohort: camelyon16, aggregator: mean, values: {f1: 0.629, auc: 0.591}}
      - {experiment: baseline, cohort: camelyon16, aggregator: max, values: {f1: 0.805, auc: 0.824}}
      - {experiment: stage3, cohort: camelyon16, aggregator: mean, values: {f1: 0.842, auc: 0.831}}
      - {experiment: stage3, cohort: camelyon16, aggregator: max, values: {f1: 0.927, auc: 0.969}}
      - {experiment: baseline, cohort: tcga_brca, aggregator: abmil, values: {f1: 0.771, auc: 0.869}}
      - {experiment: baseline, cohort: tcga_brca, aggregator: dsmil, values: {f1: 0.775, auc: 0.875}}
      - {experiment: baseline, cohort: tcga_brca, aggregator: clam_sb, values: {f1: 0.797, auc: 0.879}}
      - {experiment: baseline, cohort: tcga_brca, aggregator: transmil, values: {f1: 0.806, auc: 0.889}}
      - {experiment: baseline, cohort: tcga_brca, aggregator: dtfd, values: {f1: 0.816, auc: 0.895}}
      - {experiment: stage3, cohort: tcga_brca, aggregator: clam_sb, values: {f1: 0.845, auc: 0.935}}
      - {experiment: stage3, cohort: tcga_brca, aggregator: transmil, values: {f1: 0.848, auc: 0.945}}
      - {experiment: stage3, cohort: tcga_brca, aggregator: dtfd, values: {f1: 0.849, auc: 0.951}}
      - {experiment: baseline, cohort: tcga_brca, aggregator: mean, values: {f1: 0.818, auc: 0.91}}
      - {experiment: baseline, cohort: tcga_brca, aggregator: max, values: {f1: 0.644, auc: 0.826}}
      - {experiment: stage3, cohort: tcga_brca, aggregator: mean, values: {f1: 0.866, auc: 0.952}}
      - {experiment: stage3, cohort: tcga_brca, aggregator: max, values: {f1: 0.852, auc: 0.948}}
  vib_cytology:
    published:
      - {experiment: baseline, cohort: lbp_ceca, aggregator: abmil, values: {f1: 0.525, auc: 0.845}}
      - {experiment: baseline, cohort: lbp_ceca, aggregator: clam_sb, values: {f1: 0.587, auc: 0.86}}
      - {experiment: baseline, cohort: lbp_ceca, aggregator: transmil, values: {f1: 0.533, auc: 0.85}}
      - {experiment: baseline, cohort: lbp_ceca, aggregator: dtfd, values: {f1: 0.569, auc: 0.847}}
      - {experiment: stage3, cohort: lbp_ceca, aggregator: clam_sb, values: {f1: 0.718, auc: 0.907}}
      - {experiment: stage3, cohort: lbp_ceca, aggregator: transmil, values: {f1: 0.72, auc: 0.918}}
      - {experiment: stage3, cohort: lbp_ceca, aggregator: dtfd, values: {f1: 0.723, auc: 0.922}}
      - {experiment: baseline, cohort: lbp_ceca, aggregator: mean, values: {f1: 0.35, auc: 0.735}}
      - {experiment: baseline, cohort: lbp_ceca, aggregator: max, values: {f1: 0.636, auc: 0.893}}
      - {experiment: stage3, cohort: lbp_ceca, aggregator: mean, values: {f1: 0.685, auc: 0.9}}
      - {experiment: stage3, cohort: lbp_ceca, aggregator: max, values: {f1: 0.695, auc: 0.912}}
  vib_stages:
    published:
      - {experiment: baseline, cohort: camelyon16, values: {auc: 0.875}}
      - {experiment: stage1, cohort: camelyon16, values: {auc: 0.865}}
      - {experiment: stage2, cohort: camelyon16, values: {auc: 0.944}}
      - {experiment: stage3, cohort: camelyon16, values: {auc: 0.956}}
      - {experiment: stage2_random, cohort: camelyon16, values: {auc: 0.731}}
  vib_supervision:
    published:
      - {experiment: baseline, cohort: camelyon16, aggregator: clam_sb, values: {f1: 0.839, auc: 0.875}}
      - {experiment: stage3, cohort: camelyon16, aggregator: clam_sb, values: {f1: 0.911, auc: 0.956}}
      - {experiment: supervised, cohort: camelyon16, values: {f1: 0.967, auc: 0.992}}
  vib_backbone_lr:
    published:
      # The paper's runs at 1e-3 and 5e-4 diverged.
      - {experiment: stage2, cohort: camelyon16, backbone_lr: 1.0e-4, values: {f1: 0.682, auc: 0.744}}
      - {experiment: stage2, cohort: camelyon16, backbone_lr: 5.0e-5, values: {f1: 0.713, auc: 0.741}}
      - {experiment: stage2, cohort: camelyon16, backbone_lr: 1.0e-5, values: {f1: 0.899, auc: 0.944}}
      - {experiment: stage2, cohort: camelyon16, backbone_lr: 5.0e-6, values: {f1: 0.876, auc: 0.908}}
      - {experiment: stage2, cohort: camelyon16, backbone_lr: 1.0e-6, values: {f1: 0.806, auc: 0.804}}
  vib_top_k:
    published:
      - {experiment: baseline, cohort: camelyon16, values: {f1: 0.839, auc: 0.875}}
      - {experiment: stage1, cohort: camelyon16, top_k: 128, values: {f1: 0.84, auc: 0.87}}
      - {experiment: stage1, cohort: camelyon16, top_k: 256, values: {f1: 0.843, auc: 0.87}}
      - {experiment: stage1, cohort: camelyon16, top_k: 512, values: {f1: 0.843, auc: 0.866}}
      - {experiment: stage1, cohort: camelyon16, top_k: 1024, values: {f1: 0.845, auc: 0.864}}
      - {experiment: stage1, cohort: camelyon16, top_k: 2048, values: {f1: 0.846, auc: 0.875}}
  vib_beta:
    published:
      - {experiment: baseline, cohort: camelyon16, values: {f1: 0.839, auc: 0.875}}
      - {experiment: stage1, cohort: camelyon16, beta: 1.0e-3, values: {f1: 0.835, auc: 0.86}}
      - {experiment: stage1, cohort: camelyon16, beta: 1.0e-2, values: {f1: 0.833, auc: 0.86}}
      - {experiment: stage1, cohort: camelyon16, beta: 0.1, values: {f1: 0.849, auc: 0.865}}
      - {experiment: stage1, cohort: camelyon16, beta: 1, values: {f1: 0.839, auc: 0.852}}
      - {experiment: stage1, cohort: camelyon16, beta: 10, values: {f1: 0.838, auc: 0.862}}
      - {experiment: stage1, cohort: camelyon16, beta: 100, values: {f1: 0.828, auc: 0.853}}
  ibmil_main:
    published:
      - {experiment: ibmil_baseline, cohort: camelyon16, encoder: resnet18, aggregator: abmil, values: {precision: 0.8671, recall: 0.8171, accuracy: 0.845, auc: 0.8407}}
      - {experiment: ibmil, cohort: camelyon16, encoder: resnet18, aggregator: abmil, values: {precision: 0.8858, recall: 0.8714, accuracy: 0.8837, auc: 0.9043}}
  ibmil_dtfd_detection:
    published:
      - {experiment: ibmil_baseline, cohort: camelyon16, encoder: resnet18, values: {precision: 0.8455, recall: 0.7562, accuracy: 0.7984, auc: 0.7917}}
      - {experiment: ibmil, cohort: camelyon16, encoder: resnet18, clusters: 2, values: {precision: 0.8754, recall: 0.8139, accuracy: 0.845, auc: 0.8506}}
      - {experiment: ibmil, cohort: camelyon16, encoder: resnet18, clusters: 4, values: {precision: 0.7904, recall: 0.7937, accuracy: 0.7984, auc: 0.8477}}
      - {experiment: ibmil, cohort: camelyon16, encoder: resnet18, clusters: 8, values: {precision: 0.8616, recall: 0.8074, accuracy: 0.8372, auc: 0.8511}}
      - {experiment: ibmil, cohort: camelyon16, encoder: resnet18, clusters: 16, values: {precision: 0.8144, recall: 0.8163, accuracy: 0.8217, auc: 0.8444}}
      - {experiment: ibmil_baseline, cohort: camelyon16, encoder: ctranspath, values: {precision: 0.9639, recall: 0.9423, accuracy: 0.9535, auc: 0.9515}}
      - {experiment: ibmil, cohort: camelyon16, encoder: ctranspath, clusters: 2, values: {precision: 0.9695, recall: 0.9519, accuracy: 0.9612, auc: 0.9575}}
      - {experiment: ibmil, cohort: camelyon16, encoder: ctranspath, clusters: 4, values: {precision: 0.9648, recall: 0.955, accuracy: 0.9612, auc: 0.9595}}
      - {experiment: ibmil, cohort: camelyon16, encoder: ctranspath, clusters: 8, values: {precision: 0.9648, recall: 0.955, accuracy: 0.9612, auc: 0.9595}}
      - {experiment: ibmil, cohort: camelyon16, encoder: ctranspath, clusters: 16, values: {precision: 0.9648, recall: 0.955, accuracy: 0.9612, auc: 0.96}}
      - {experiment: ibmil_baseline, cohort: camelyon16, encoder: vit_small_mocov3, values: {precision: 0.9384, recall: 0.9324, accuracy: 0.938, auc: 0.9466}}
      - {experiment: ibmil, cohort: camelyon16, encoder: vit_small_mocov3, clusters: 2, values: {precision: 0.9529, recall: 0.9231, accuracy: 0.938, auc: 0.9463}}
      - {experiment: ibmil, cohort: camelyon16, encoder: vit_small_mocov3, clusters: 4, values: {precision: 0.9529, recall: 0.9231, accuracy: 0.938, auc: 0.9476}}
      - {experiment: ibmil, cohort: camelyon16, encoder: vit_small_mocov3, clusters: 8, values: {precision: 0.9421, recall: 0.9293, accuracy: 0.938, auc: 0.9466}}
      - {experiment: ibmil, cohort: camelyon16, encoder: vit_small_mocov3, clusters: 16, values: {precision: 0.9529, recall: 0.9231, accuracy: 0.938, auc: 0.9453}}
  ibmil_dtfd_subtyping:
    published:
      - {experiment: ibmil_baseline, cohort: tcga_nsclc, encoder: resnet18, values: {precision: 0.8811, recall: 0.8812, accuracy: 0.881, auc: 0.9236}}
      - {experiment: ibmil, cohort: tcga_nsclc, encoder: resnet18, clusters: 2, values: {precision: 0.8184, recall: 0.9186, accuracy: 0.7952, auc: 0.9295}}
      - {experiment: ibmil, cohort: tcga_nsclc, encoder: resnet18, clusters: 4, values: {precision: 0.8613, recall: 0.8571, accuracy: 0.8571, auc: 0.9341}}
      - {experiment: ibmil, cohort: tcga_nsclc, encoder: resnet18, clusters: 8, values: {precision: 0.8749, recall: 0.8578, accuracy: 0.8571, auc: 0.9361}}
      - {experiment: ibmil, cohort: tcga_nsclc, encoder: resnet18, clusters: 16, values: {precision: 0.9001, recall: 0.8999, accuracy: 0.9, auc: 0.9476}}
      - {experiment: ibmil_baseline, cohort: tcga_nsclc, encoder: ctranspath, values: {precision: 0.9431, recall: 0.9427, accuracy: 0.9429, auc: 0.9674}}
      - {experiment: ibmil, cohort: tcga_nsclc, encoder: ctranspath, clusters: 2, values: {precision: 0.9431, recall: 0.9427, accuracy: 0.9429, auc: 0.9771}}
      - {experiment: ibmil, cohort: tcga_nsclc, encoder: ctranspath, clusters: 4, values: {precision: 0.9472, recall: 0.938, accuracy: 0.9381, auc: 0.9771}}
      - {experiment: ibmil, cohort: tcga_nsclc, encoder: ctranspath, clusters: 8, values: {precision: 0.9432, recall: 0.9432, accuracy: 0.9429, auc: 0.978}}
      - {experiment: ibmil, cohort: tcga_nsclc, encoder: ctranspath, clusters: 16, values: {precision: 0.9431, recall: 0.9427, accuracy: 0.9429, auc: 0.9768}}
      - {experiment: ibmil_baseline, cohort: tcga_nsclc, encoder: vit_small_mocov3, values: {precision: 0.9429, recall: 0.943, accuracy: 0.9429, auc: 0.9815}}
      - {experiment: ibmil, cohort: tcga_nsclc, encoder: vit_small_mocov3, clusters: 2, values: {precision: 0.9477, recall: 0.9475, accuracy: 0.9476, auc: 0.9817}}
      - {experiment: ibmil, cohort: tcga_nsclc, encoder: vit_small_mocov3, clusters: 4, values: {precision: 0.9386, recall: 0.9477, accuracy: 0.9381, auc: 0.9819}}
      - {experiment: ibmil, cohort: tcga_nsclc, encoder: vit_small_mocov3, clusters: 8, values: {precision: 0.9477, recall: 0.9475, accuracy: 0.9476, auc: 0.9822}}
      - {experiment: ibmil, cohort: tcga_nsclc, encoder: vit_small_mocov3, clusters: 16, values: {precision: 0.9477, recall: 0.9475, accuracy: 0.9476, auc: 0.9826}}
  ibmil_baselines:
    published:
      - {experiment: cagan, cohort: camelyon16, values: {precision: 0.8302, recall: 0.7976, accuracy: 0.8217, auc: 0.8559}}
      - {experiment: ibmil_baseline, cohort: camelyon16, augment: none, stain: none, values: {precision: 0.8671, recall: 0.8171, accuracy: 0.845, auc: 0.8407}}
      - {experiment: ibmil_baseline, cohort: camelyon16, augment: mocov2, values: {precision: 0.7624, recall: 0.73, accuracy: 0.7597, auc: 0.746}}
      - {experiment: ibmil, cohort: camelyon16, values: {precision: 0.8858, recall: 0.8714, accuracy: 0.8837, auc: 0.9043}}
