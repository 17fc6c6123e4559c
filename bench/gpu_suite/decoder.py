"""A decoder with the sizes of Llama 3.2 1B, random weights and a cache of 2,048 tokens."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

LAYERS, VOCABULARY, WIDTH, HIDDEN, HEADS, GROUPS, DEPTH, LENGTH = 16, 128256, 2048, 8192, 32, 8, 64, 2048


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.before, self.after = nn.RMSNorm(WIDTH, 1e-5), nn.RMSNorm(WIDTH, 1e-5)
        self.qkv, self.out = nn.Linear(WIDTH, (HEADS + 2 * GROUPS) * DEPTH, False), nn.Linear(WIDTH, WIDTH, False)
        self.gate, self.up = nn.Linear(WIDTH, HIDDEN, False), nn.Linear(WIDTH, HIDDEN, False)
        self.down = nn.Linear(HIDDEN, WIDTH, False)
        for name in ("keys", "values"):
            self.register_buffer(name, torch.randn(1, GROUPS, LENGTH, DEPTH))

    def forward(self, x: Any, at: Any, cos: Any, sin: Any) -> Any:
        def turn(y: Any) -> Any:
            return y * cos + torch.cat([-y[..., DEPTH // 2 :], y[..., : DEPTH // 2]], -1) * sin

        q, k, v = self.qkv(self.before(x)).unflatten(-1, (-1, DEPTH)).transpose(1, 2).split([HEADS, GROUPS, GROUPS], 1)
        q, k = turn(q), turn(k)
        if x.shape[1] == 1:
            self.keys[:, :, at], self.values[:, :, at] = k, v
            mask = torch.arange(LENGTH, device=x.device) <= at[:, None]
            y = F.scaled_dot_product_attention(q, self.keys, self.values, mask, enable_gqa=True)
        else:
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        y = self.after(x)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.norm = nn.Embedding(VOCABULARY, WIDTH), nn.RMSNorm(WIDTH, 1e-5)
        self.head = nn.Linear(WIDTH, VOCABULARY, False)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.register_buffer("angles", torch.rand(LENGTH, DEPTH))

    def forward(self, tokens: Any, at: Any) -> Any:
        x, angles = self.embed(tokens), self.angles[at]
        for block in self.blocks:
            x = block(x, at, angles.cos(), angles.sin())
        return self.head(self.norm(x[:, -1]))
