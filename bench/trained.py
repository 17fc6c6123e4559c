"""The models that the training benchmark trains. Each takes inputs and targets, and gives its loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.dense = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.dense(x)


class Gpt(nn.Module):
    def __init__(self, words: int, length: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(words, width), nn.Parameter(torch.randn(length, width) / 50)
        stack = (_Layer(width, heads) for _ in range(layers))
        self.rest = nn.Sequential(*stack, nn.LayerNorm(width), nn.Linear(width, words, bias=False))

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(self.rest(self.words(tokens) + self.positions).flatten(0, 1), targets.flatten())


def _normed(inputs: int, outputs: int, taps: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False), nn.BatchNorm2d(outputs))


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.path = nn.Sequential(_normed(inputs, outputs, 3, stride), nn.ReLU(), _normed(outputs, outputs, 3, 1))
        self.shortcut = nn.Identity() if stride == 1 else _normed(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.path(x) + self.shortcut(x))


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        blocks = map(_Residual, widths[:-1], widths[1:])
        self.features = nn.Sequential(_normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1), *blocks)
        self.classes = nn.Linear(512, 1000)

    def forward(self, images: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(self.classes(self.features(images).mean((2, 3))), targets)


MODELS = ["train_gpt", "train_resnet18"]


def build(name: str) -> tuple[nn.Module, tuple[Tensor, Tensor]]:
    torch.manual_seed(0)
    if name == "train_gpt":
        tokens = torch.randint(4096, (4, 257))
        return Gpt(4096, 256, 256, 4, 4), (tokens[:, :-1].clone(), tokens[:, 1:].clone())
    return ResNet18(), (torch.randn(8, 3, 128, 128), torch.randint(1000, (8,)))
