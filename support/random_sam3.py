"""SAM3 checkpoints with random weights, in the published layout. They prove agreement and speed only."""

import string
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import (
    CLIPTokenizer,
    Sam3Config,
    Sam3ImageProcessor,
    Sam3Model,
    Sam3Processor,
    Sam3VideoConfig,
    Sam3ViTConfig,
)

WORDS = ("solar", "panels", "visual")  # one token each, as in the published vocabulary


def tiny_config(dropout: float = 0.0) -> Sam3Config:
    small = {"hidden_size": 32, "num_attention_heads": 2, "initializer_range": 0.1}
    stack = small | {"intermediate_size": 48, "num_layers": 2, "dropout": dropout}
    layers = {"intermediate_size": 48, "num_hidden_layers": 2}
    vit = (
        small
        | layers
        | {"image_size": 112, "pretrain_image_size": 56, "window_size": 4, "global_attn_indexes": [1]}
    )
    return Sam3Config(
        vision_config={
            "backbone_config": Sam3ViTConfig(**vit),
            "fpn_hidden_size": 32,
            "initializer_range": 0.1,
        },
        text_config=small
        | layers
        | {
            "vocab_size": 128,
            "projection_dim": 16,
            "max_position_embeddings": 32,
            "bos_token_id": 0,
            "eos_token_id": 0,
        },
        geometry_encoder_config=stack,
        detr_encoder_config=stack,
        detr_decoder_config=stack | {"num_queries": 6},
        mask_decoder_config=small,
        initializer_range=0.1,
    )


def save_random_sam3(folder: Path, config: Sam3Config, seed: int = 0) -> Path:
    """A `sam3_video` config, `detector_model.` keys and a tracker weight that the image model must ignore."""
    tokenizer = _tokenizer()
    config.text_config.bos_token_id = tokenizer.bos_token_id
    config.text_config.eos_token_id = config.text_config.pad_token_id = tokenizer.eos_token_id
    torch.manual_seed(seed)
    weights = {f"detector_model.{name}": each for name, each in Sam3Model(config).state_dict().items()}
    for name, each in weights.items():
        if name.endswith(".bias"):  # they start at zero, where leaving one out would go unseen
            each.normal_(std=0.02)
    Sam3VideoConfig(detector_config=config).save_pretrained(folder)
    side = config.image_size
    Sam3Processor(Sam3ImageProcessor(size={"height": side, "width": side}), tokenizer).save_pretrained(folder)
    save_file(weights | {"tracker_model.no_memory_embedding": torch.zeros(1)}, folder / "model.safetensors")
    return folder


def _tokenizer() -> CLIPTokenizer:
    pieces = [letter + end for letter in string.ascii_lowercase + "-" for end in ("", "</w>")]
    merges = []
    for word in WORDS:
        letters = [*word[:-1], word[-1] + "</w>"]
        merges += [("".join(letters[:count]), letters[count]) for count in range(1, len(letters))]
    pieces += ["".join(merge) for merge in merges] + ["<|startoftext|>", "<|endoftext|>"]
    return CLIPTokenizer(vocab={piece: index for index, piece in enumerate(pieces)}, merges=merges)
