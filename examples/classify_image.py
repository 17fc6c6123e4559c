"""Names what is in an image, with a timm model behind torch.compile. Needs tilewright[torch], timm and pillow.

python examples/classify_image.py photo.jpg
"""

import argparse

import timm
import torch
from PIL import Image

parser = argparse.ArgumentParser(description="Prints the five likeliest ImageNet classes of an image.")
parser.add_argument("image")
parser.add_argument("--model", default="timm/resnet18.a1_in1k")
parser.add_argument("--device", default="auto")
arguments = parser.parse_args()

model = timm.create_model(f"hf-hub:{arguments.model}", pretrained=True).eval()
preprocess = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
pixels = preprocess(Image.open(arguments.image).convert("RGB"))[None]

with torch.no_grad():
    logits = torch.compile(model, backend="tilewright", options={"device": arguments.device})(pixels)

classes = timm.data.ImageNetInfo()
for probability, index in zip(*logits[0].softmax(0).topk(5), strict=True):
    print(f"{float(probability):6.1%}  {classes.index_to_description(int(index))}")
