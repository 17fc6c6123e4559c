"""Ranks sentences by meaning, with one export for any batch and length. Needs tilewright[torch] and transformers.

python examples/sentence_similarity.py "A question" "One candidate" "Another"
"""

import argparse

import torch
import transformers

import tilewright
from tilewright.export import to_mlir

SENTENCES = [
    "How do I make my program run faster?",
    "The bakery opens at seven.",
    "Profile the code, then optimise the hot loops.",
    "She ran the marathon in under four hours.",
]

parser = argparse.ArgumentParser(description="Prints how close each sentence is in meaning to the first.")
parser.add_argument("sentences", nargs="*", default=SENTENCES)
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument("--device", default="auto")
arguments = parser.parse_args()


class Embedder(torch.nn.Module):
    """The mean of a sentence's token vectors, scaled to length 1."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(name)

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        vectors = self.encoder(input_ids=tokens, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((vectors * mask[..., None]).sum(1))


sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)}
sample = [torch.ones(2, 8, dtype=torch.int64) for _ in range(2)]
embed = tilewright.compile(
    to_mlir(Embedder(arguments.model).eval(), *sample, dynamic_shapes=[sizes] * 2), arguments.device
)

tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
batch = tokenizer(arguments.sentences, padding=True, truncation=True, return_tensors="np")
embeddings = embed(batch["input_ids"], batch["attention_mask"])
for similarity, sentence in sorted(zip(embeddings @ embeddings[0], arguments.sentences, strict=True), reverse=True):
    print(f"{similarity:5.2f}  {sentence}")
