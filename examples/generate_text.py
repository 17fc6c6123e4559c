"""Continues a text with a GPT-2 model and a KV cache. Needs tilewright[torch] and transformers.

python examples/generate_text.py "The best way to learn a language is"
"""

import argparse
import itertools
import time

import numpy as np
import torch
import transformers

import tilewright
from tilewright.export import to_mlir

parser = argparse.ArgumentParser(
    description="Continues a text, with the likeliest token that repeats no pair of tokens."
)
parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
parser.add_argument("--tokens", type=int, default=40, help="how many to add")
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--device", default="auto")
arguments = parser.parse_args()


class Step(torch.nn.Module):
    """One token in, the next one's scores out, with the row that the token adds to the cache.

    The cache is [position, layer, key or value, head, feature], so its filled part is dense and is passed with no copy.
    """

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = transformers.GPT2LMHeadModel.from_pretrained(name)

    def forward(self, token: torch.Tensor, cache: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        gpt, rows = self.model.transformer, []
        x = gpt.wte(token) + gpt.wpe(torch.full_like(token, cache.shape[0]))
        for layer, block in enumerate(gpt.h):
            qkv = block.attn.c_attn(block.ln_1(x)).view(3, block.attn.num_heads, -1)
            rows.append(qkv[1:])
            keys, values = torch.cat([cache[:, layer], qkv[None, 1:]]).unbind(1)
            weights = ((keys * qkv[0]).sum(-1, keepdim=True) * block.attn.head_dim**-0.5).softmax(0)
            x = x + block.attn.c_proj((weights * values).sum(0).view(1, -1))
            x = x + block.mlp(block.ln_2(x))
        return self.model.lm_head(gpt.ln_f(x))[0], torch.stack(rows)


module = Step(arguments.model).eval()
config = module.model.config
row_shape = (config.n_layer, 2, config.n_head, config.n_embd // config.n_head)
sample = torch.zeros(1, dtype=torch.int64), torch.zeros(4, *row_shape)
step = tilewright.compile(
    to_mlir(module, *sample, dynamic_shapes=[None, {0: torch.export.Dim.DYNAMIC}]), arguments.device
)

tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
tokens = tokenizer.encode(arguments.prompt) or [config.bos_token_id]
cache = np.empty((min(len(tokens) + arguments.tokens - 1, config.n_positions), *row_shape), np.float32)
seconds = []
for position in range(len(cache)):
    start = time.perf_counter()
    scores, cache[position] = step(np.array([tokens[position]]), cache[:position])
    seconds.append(time.perf_counter() - start)
    if position + 1 == len(tokens):
        scores[[after for before, after in itertools.pairwise(tokens) if before == tokens[-1]]] = -np.inf
        tokens.append(int(scores.argmax()))

print(tokenizer.decode(tokens))
print(f"\n{1 / np.median(seconds):.0f} tokens per second on {step.device.name}")
