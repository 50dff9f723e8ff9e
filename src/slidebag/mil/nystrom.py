import torch
from torch import Tensor, nn
from torch.nn import functional as F

HEADS, KERNEL, ITERATIONS = 8, 33, 6


class NystromAttention(nn.Module):
    """Nyström self-attention (Xiong et al., AAAI 2021), linear in the sequence's length.

        out = softmax(Q K̃ᵀ) · softmax(Q̃ K̃ᵀ)⁺ · softmax(Q̃ Kᵀ) V + conv(V)

    The (N, W) sequence is padded with zeros at the front to a multiple of the m landmarks. Q̃ and K̃, (m, W / 8) for
    each of 8 heads, are means over consecutive segments.
    """

    def __init__(self, width: int, landmarks: int) -> None:
        super().__init__()
        self.landmarks = landmarks
        self.to_qkv = nn.Linear(width, 3 * width, bias=False)
        self.conv = nn.Conv2d(HEADS, HEADS, (KERNEL, 1), padding=(KERNEL // 2, 0), groups=HEADS, bias=False)
        self.to_out = nn.Sequential(nn.Linear(width, width), nn.Dropout(0.1))

    def forward(self, tokens: Tensor, rows: int | None = None) -> tuple[Tensor, Tensor]:
        """The output for the first `rows` tokens (default: all), and the first token's mean attention, (N,)."""
        padding = -len(tokens) % self.landmarks
        projected = F.pad(self.to_qkv(tokens), (0, 0, padding, 0))  # no bias, so this equals padding the input
        query, key, value = projected.unflatten(1, (3, HEADS, -1)).permute(1, 2, 0, 3)
        query = query * query.shape[-1] ** -0.5
        query_marks, key_marks = (part.unflatten(1, (self.landmarks, -1)).mean(2) for part in (query, key))
        end = padding + (rows or len(tokens))
        left = (query[:, padding:end] @ key_marks.mT).softmax(-1)
        middle = _pseudo_inverse((query_marks @ key_marks.mT).softmax(-1))
        right = (query_marks @ key.mT).softmax(-1)
        mixed = left @ (middle @ (right @ value)) + self._along_sequence(value, padding, end)
        with torch.no_grad():
            attention = (left[:, :1] @ middle @ right).mean(0)[0, padding:]
        return self.to_out(mixed.transpose(0, 1).flatten(1)), attention

    def _along_sequence(self, value: Tensor, start: int, end: int) -> Tensor:
        """conv(V) at positions start..end. Padded positions hold zeros, just as the convolution's own padding does."""
        return self.conv(value[None, :, start : end + KERNEL // 2])[0, :, : end - start]


def _pseudo_inverse(matrix: Tensor) -> Tensor:
    """Razavi et al.'s iteration, from a start that is scaled over all heads together."""
    inverse = matrix.mT / (matrix.sum(-1).max() * matrix.sum(-2).max())
    identity = torch.eye(matrix.shape[-1], device=matrix.device, dtype=matrix.dtype)
    for _ in range(ITERATIONS):
        product = matrix @ inverse
        inverse = 0.25 * inverse @ (13 * identity - product @ (15 * identity - product @ (7 * identity - product)))
    return inverse
