import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

HEADS, KERNEL, ITERATIONS = 8, 33, 6


class NystromAttention(nn.Module):
    """Nyström self-attention (Xiong et al., AAAI 2021), linear in the sequence's length.

        out = softmax(Q K̃ᵀ) · softmax(Q̃ K̃ᵀ)⁺ · softmax(Q̃ Kᵀ) V + conv(V)

    The (N, W) sequence is padded with zeros at the front to a multiple of the m landmarks. Q̃ and K̃, (m, W / 8) for
    each of 8 heads, are means over consecutive segments.
    """

    def __init__(self, width: int, landmarks: int) -> None:
        super().__init__()
        self.landmarks, self.scale = landmarks, (width // HEADS) ** -0.5
        self.to_qkv = nn.Linear(width, 3 * width, bias=False)
        self.conv = nn.Conv2d(HEADS, HEADS, (KERNEL, 1), padding=(KERNEL // 2, 0), groups=HEADS, bias=False)
        self.to_out = nn.Sequential(nn.Linear(width, width), nn.Dropout(0.1))

    def forward(self, tokens: Tensor) -> Tensor:
        padded, query_marks, key_marks, middle = self._landmarks(tokens)
        query, key, value = (_heads(F.linear(padded, weight)) for weight in self.to_qkv.weight.chunk(3))
        mixed = _attend(query, key_marks, _solve(middle, _attend(query_marks, key, value))) + self.conv(value)
        return self.to_out(mixed.transpose(0, 1).flatten(1)[-len(tokens) :])

    def leading(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The first token's output, (1, W), and its mean attention, (N,), without computing the other outputs.

        That output is one weighted sum of V for each head, so the tokens are summed first and projected afterwards.
        """
        padded, query_marks, key_marks, middle = self._landmarks(tokens)
        to_query, to_key, to_value = self.to_qkv.weight.chunk(3)
        left = (self.scale * _heads(F.linear(tokens[:1], to_query)) @ key_marks.mT).softmax(-1)
        right = (self.scale * query_marks @ _heads(F.linear(padded, to_key)).mT).softmax(-1)
        attention = (_solve(middle.mT, left.mT).mT @ right)[:, 0, -len(tokens) :]
        taps = self.conv.weight.flatten(1)[:, KERNEL // 2 :][:, : len(tokens)]
        if len(tokens) == self.landmarks == 2:  # in `alone`, the other order would copy the weights for each tile
            mixed = (attention + taps)[:, None] @ _heads(F.linear(tokens, to_value))
        else:
            summed = attention @ tokens + taps @ tokens[: taps.shape[1]]
            mixed = to_value.unflatten(0, (HEADS, -1)) @ summed[:, :, None]
        return self.to_out(mixed.view(1, -1)), attention.detach().mean(0)

    def _landmarks(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The padded tokens, Q̃, K̃ and softmax(Q̃ K̃ᵀ). The projection is linear, so it can follow the means."""
        padded = F.pad(tokens, (0, 0, -len(tokens) % self.landmarks, 0))
        means = padded.unflatten(0, (self.landmarks, -1)).mean(1)
        query, key = (_heads(F.linear(means, weight)) for weight in self.to_qkv.weight.chunk(3)[:2])
        return padded, query, key, (self.scale * query @ key.mT).softmax(-1)


def _heads(projected: Tensor) -> Tensor:
    """(N, W) -> (8, N, W / 8)."""
    return projected.unflatten(1, (HEADS, -1)).transpose(0, 1)


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """On a CPU this stores no attention matrix. The GPU kernel that does the same in fp32 is not repeatable."""
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        return F.scaled_dot_product_attention(query[None], key[None], value[None])[0]


def _solve(matrix: Tensor, right: Tensor) -> Tensor:
    """A⁺ · `right`, where A⁺ is six steps of Razavi et al.'s iteration from a start Z that is scaled over all heads.

    With E = I − A Z, a step is Z ← Z (I + E + E² + E³ / 4) and E ← (3 E³ + E⁴) / 4. Those factors commute, so they are
    applied to the thin `right`, and a step takes two full products in place of four.
    """
    start = matrix.mT / (matrix.sum(-1).max() * matrix.sum(-2).max())
    error = torch.eye(matrix.shape[-1], device=matrix.device, dtype=matrix.dtype) - matrix @ start
    for step in range(ITERATIONS):
        square, once = error @ error, error @ right
        right = right + once + square @ (right + once / 4)
        if step + 1 < ITERATIONS:
            error = square @ square.lerp(error, 0.75)
    return start @ right
