"""The confounder dictionary, and what its clusters follow."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.preprocessing import normalize


def cluster(embeddings: np.ndarray, clusters: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """(S, R, W) embeddings of the training slides -> the (K, W) dictionary and each row's entry, (S, R).

    K-means runs on unit-length embeddings; an entry is the mean of its members' original ones. A cluster that ends
    up empty, as it can when embeddings coincide, is left out.
    """
    rows = embeddings.reshape(-1, embeddings.shape[-1])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        found = KMeans(clusters, n_init=1, max_iter=20, random_state=seed).fit_predict(normalize(rows))
    used, members = np.unique(found, return_inverse=True)
    entries = np.stack([rows[members == entry].mean(0) for entry in range(len(used))])
    return entries, members.reshape(embeddings.shape[:2])


def agreement(members: np.ndarray, groups: list[str]) -> float:
    """Adjusted mutual information of the (S, R) clusters and a grouping of the slides: 0 by chance, at most 1."""
    return float(np.mean([adjusted_mutual_info_score(groups, row) for row in members.T]))
