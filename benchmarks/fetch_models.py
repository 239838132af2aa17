"""Download and export the models that the benchmarks run.

    pip install huggingface_hub onnxscript torch transformers
    python benchmarks/fetch_models.py FOLDER

A model that the folder already holds is left alone.
"""

from __future__ import annotations

import argparse
import random
import re
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path


def download(repository: str, name: str, target: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, name), target)


def export_logits(network, example, input_name: str, dims: dict[int, str], target: Path, **options) -> None:
    import torch

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, x):
            return self.network(x).logits

    torch.onnx.export(
        Logits().eval(),
        (example,),
        target,
        input_names=[input_name],
        output_names=["logits"],
        dynamic_shapes=(dims,),
        dynamo=True,
        **options,
    )


def export_resnet(target: Path) -> None:
    import torch
    from transformers import AutoModelForImageClassification

    network = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    example = torch.zeros(2, 3, 224, 224)
    export_logits(network, example, "pixel_values", {0: "batch"}, target, external_data=False)


def export_distilgpt2(target: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    network = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)
    example = torch.arange(32).reshape(2, 16)
    export_logits(network, example, "input_ids", {0: "batch", 1: "sequence"}, target, external_data=True)


def tokenize_sentences(target: Path) -> None:
    """32 sentences of Python's language reference, as MiniLM's inputs."""
    from pydoc_data.topics import topics

    import numpy as np
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("Xenova/all-MiniLM-L6-v2")
    text = " ".join(word for topic in sorted(topics) for word in topics[topic].split())
    plain = {each for each in re.split(r"(?<=\.) ", text) if re.fullmatch(r"[A-Z][a-z ,]{40,170}\.", each)}
    target.mkdir()
    for number, sentence in enumerate(random.Random(0).sample(sorted(plain), 32)):
        np.savez(
            target / f"{number}.npz", **tokenizer(sentence, return_tensors="np", return_token_type_ids=True)
        )


def piper_voice(voice: str) -> Callable[[Path], None]:
    return partial(download, "rhasspy/piper-voices", f"en/en_US/{voice}/medium/en_US-{voice}-medium.onnx")


MODELS: dict[str, Callable[[Path], None]] = {
    "minilm.onnx": partial(download, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_quantized.onnx": partial(download, "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "sentences": tokenize_sentences,
    "piper_ljspeech.onnx": piper_voice("ljspeech"),
    "piper_john.onnx": piper_voice("john"),
    "resnet50.onnx": export_resnet,
    "distilgpt2.onnx": export_distilgpt2,
}


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, fetch in MODELS.items():
        if not (folder / name).exists():
            # The model moves in after its external data, so a broken-off run leaves none that looks whole.
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                fetch(Path(scratch, name))
                for file in sorted(Path(scratch).iterdir(), key=lambda file: file.name == name):
                    file.replace(folder / file.name)
        print(folder / name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder)
