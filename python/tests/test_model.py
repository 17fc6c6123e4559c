"""A published model with its real weights. The first run downloads 90 MB."""

import pytest

import tilewright

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
export = pytest.importorskip("tilewright.export")

NAME = "sentence-transformers/all-MiniLM-L6-v2"


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(NAME)

    def forward(self, tokens, mask):
        return self.model(input_ids=tokens, attention_mask=mask).last_hidden_state


@torch.no_grad()
def test_minilm_matches_pytorch_at_any_batch_and_length():
    model, tokenizer = Encoder().eval(), transformers.AutoTokenizer.from_pretrained(NAME)

    def encode(*sentences):
        batch = tokenizer(sentences, padding=True, return_tensors="pt")
        return batch["input_ids"], batch["attention_mask"]

    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)}
    program = tilewright.compile(export.to_mlir(model, *encode("a b c", "d"), dynamic_shapes=[sizes] * 2), "cpu")
    for inputs in [encode("One sentence."), encode("Tiles fit the cache. " * 7, "Short.", "A third, padded too.")]:
        want = model(*inputs)
        torch.testing.assert_close(program(*inputs), want, rtol=0, atol=1e-4 * float(want.abs().max()))
