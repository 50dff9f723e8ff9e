"""The aggregators written straight from their equations, and a loop that loads each bag from disk.

They have slidebag's default shapes for 1,024 features and two classes, and each returns its loss.
As a script: plain_mil.py FOLDER times an epoch of each; plain_mil.py FOLDER EPOCHS is one whole run of CLAM.
"""

import json
import sys
from functools import partial
from math import ceil
from pathlib import Path

import torch
from timing import seconds
from torch import nn
from torch.nn import functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def bce(logits, label):
    return F.binary_cross_entropy_with_logits(logits.flatten(), F.one_hot(label, 2).float())


class Pooling(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.pool, self.classifier = pool, nn.Linear(1024, 2)

    def forward(self, bag, label):
        return bce(self.classifier(self.pool(bag)), label)


class GatedAttention(nn.Module):
    def __init__(self, width, hidden, dropout=0.0):
        super().__init__()
        self.v = nn.Sequential(nn.Linear(width, hidden), nn.Tanh(), nn.Dropout(dropout))
        self.u = nn.Sequential(nn.Linear(width, hidden), nn.Sigmoid(), nn.Dropout(dropout))
        self.w = nn.Linear(hidden, 1)

    def forward(self, tiles):
        return self.w(self.v(tiles) * self.u(tiles)).softmax(0)


class ABMIL(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.Sequential(nn.Linear(1024, 1024), nn.Tanh(), nn.Linear(1024, 1))
        self.classifier = nn.Linear(1024, 2)

    def forward(self, bag, label):
        return bce(self.classifier(self.attention(bag).softmax(0).T @ bag), label)


class ClamSB(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(1024, 512), nn.ReLU(), nn.Dropout(0.25))
        self.attention, self.classifier = GatedAttention(512, 256, 0.25), nn.Linear(512, 2)
        self.instance_heads = nn.ModuleList(nn.Linear(512, 2) for _ in range(2))

    def forward(self, bag, label):
        tiles = self.embed(bag)
        weights = self.attention(tiles)[:, 0]
        chosen = torch.cat([tiles[weights.topk(8).indices], tiles[(-weights).topk(8).indices]])
        targets = torch.tensor([1] * 8 + [0] * 8, device=bag.device)
        instance = F.cross_entropy(self.instance_heads[label.item()](chosen), targets)
        return 0.7 * F.cross_entropy(self.classifier(weights @ tiles), label) + 0.1 * instance


class DSMIL(nn.Module):
    def __init__(self):
        super().__init__()
        self.instance, self.query, self.classifier = nn.Linear(1024, 2), nn.Linear(1024, 128), nn.Linear(2048, 2)

    def forward(self, bag, label):
        top, critical = self.instance(bag).max(0)
        queries = self.query(bag)
        weights = (queries @ queries[critical].T / 128**0.5).softmax(0)
        return (bce(self.classifier((weights.T @ bag).flatten()), label) + bce(top, label)) / 2


class TransMIL(nn.Module):
    def __init__(self):
        from nystrom_attention import NystromAttention

        super().__init__()
        self.embed, self.token = nn.Sequential(nn.Linear(1024, 512), nn.ReLU()), nn.Parameter(torch.randn(1, 512))
        self.blocks = nn.ModuleList(nn.Sequential(nn.LayerNorm(512), NystromAttention(512, dropout=0.1)) for _ in "12")
        self.position = nn.ModuleList(nn.Conv2d(512, 512, size, padding=size // 2, groups=512) for size in (7, 5, 3))
        self.classifier = nn.Sequential(nn.LayerNorm(512), nn.Linear(512, 2))

    def forward(self, bag, label):
        tiles, side = self.embed(bag), ceil(len(bag) ** 0.5)
        tokens = torch.cat([self.token, tiles, tiles[: side * side - len(bag)]])[None]
        tokens = tokens + self.blocks[0](tokens)
        grid = tokens[:, 1:].mT.view(1, 512, side, side)
        tokens = torch.cat([tokens[:, :1], sum((conv(grid) for conv in self.position), grid).flatten(2).mT], 1)
        tokens = tokens + self.blocks[1](tokens)
        return bce(self.classifier(tokens[0, 0]), label)


class DTFD(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(1024, 512, bias=False), nn.ReLU())
        self.attentions = nn.ModuleList(GatedAttention(512, 128) for _ in "12")
        self.classifiers = nn.ModuleList(nn.Linear(512, 2) for _ in "12")

    def forward(self, bag, label):
        loss, passed = 0, []
        for members in torch.randperm(len(bag)).chunk(4):
            tiles = self.embed(bag[members])
            weighted = self.attentions[0](tiles) * tiles
            loss += bce(self.classifiers[0](weighted.sum(0)), label) / 4
            order = (weighted @ self.classifiers[0].weight.T).softmax(1)[:, -1].argsort()
            passed.append(tiles[order[[0, -1]]].detach())
        passed = torch.cat(passed)
        return loss + bce(self.classifiers[1](self.attentions[1](passed).T @ passed), label)


MODELS = {
    "mean": partial(Pooling, lambda bag: bag.mean(0)),
    "max": partial(Pooling, lambda bag: bag.max(0).values),
    "abmil": ABMIL,
    "clam_sb": ClamSB,
    "dsmil": DSMIL,
    "transmil": TransMIL,
    "dtfd": DTFD,
}


def epoch_of(model, files):
    """A function that runs one epoch, and trains if gradients are enabled."""
    optimizer = torch.optim.Adam(model.to(DEVICE).parameters(), 1e-4, weight_decay=1e-4)

    def epoch(files=files):
        for number, file in enumerate(files):
            loss = model(torch.load(file).to(DEVICE), torch.tensor(number % 2, device=DEVICE))
            if loss.requires_grad:
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
            loss.item()

    return epoch


def time_epochs(models, folder):
    files = sorted(Path(folder).glob("*.pt"))
    print(json.dumps({name: seconds(epoch_of(build(), files), 5) for name, build in models.items()}))


def whole_run(folder, epochs):
    model, train, val = ClamSB(), *(sorted(Path(folder).glob(f"{part}*.pt")) for part in ("train", "val"))
    epoch = epoch_of(model, train)
    for _ in range(epochs):
        model.train()
        epoch()
        model.eval()
        with torch.no_grad():
            epoch(val)


if __name__ == "__main__":
    whole_run(sys.argv[1], int(sys.argv[2])) if sys.argv[2:] else time_epochs(MODELS, sys.argv[1])
