"""Three published models with their real weights, exported as text and checked against PyTorch."""

from dataclasses import dataclass
from typing import Any

from cases import Case


@dataclass
class ModelCase(Case):
    name: str
    hub_name: str
    batch: int
    length: int = 0  # in tokens; an image model has none
    is_dynamic: bool = False  # exported for any batch and length, with an attention mask

    def pytorch(self) -> Any:
        import torch

        if not self.length:
            import timm

            return timm.create_model(self.hub_name, pretrained=True).eval()

        import transformers

        transformers.logging.disable_progress_bar()
        kind = transformers.AutoModel if self.is_dynamic else transformers.AutoModelForCausalLM
        network = kind.from_pretrained(self.hub_name, use_cache=False)

        class FirstOutput(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.network = network

            def forward(self, tokens: Any, mask: Any = None) -> Any:
                return self.network(input_ids=tokens, attention_mask=mask)[0]

        return FirstOutput().eval()

    def generate(self) -> tuple[str, list[Any], list[Any]]:
        import torch

        from tilewright.export import to_mlir

        torch.manual_seed(0)
        model, dynamic_shapes = self.pytorch(), None
        shape = (self.batch, self.length)
        inputs = [torch.randint(1000, 30000, shape) if self.length else torch.randn(self.batch, 3, 224, 224)]
        if self.is_dynamic:
            inputs.append(
                (torch.arange(self.length) < torch.linspace(self.length / 2, self.length, self.batch)[:, None]).long()
            )
            dynamic_shapes = [{0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)}] * 2
        with torch.no_grad():
            return to_mlir(model, *inputs, dynamic_shapes=dynamic_shapes), inputs, [model(*inputs)]


MODELS = [
    ModelCase("resnet18", "hf-hub:timm/resnet18.a1_in1k", batch=1),
    ModelCase("minilm", "sentence-transformers/all-MiniLM-L6-v2", batch=4, length=64, is_dynamic=True),
    ModelCase("distilgpt2", "distilbert/distilgpt2", batch=1, length=64),
]
