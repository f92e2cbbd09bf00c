"""The baseline: a plain transformers training loop. The agreement tests and the benchmarks share it."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer, Sam2Model, Sam2Processor, Sam3Model, Sam3Processor

from pvlib_sam3.experiment.training import segmentation_loss
from pvlib_sam3.models.checkpoints import locate
from pvlib_sam3.models.device import DTYPES, autocast
from pvlib_sam3.models.loading import quiet
from pvlib_sam3.models.verify import sam3_logits
from pvlib_sam3.recipes import BackboneSettings, Prompt, Recipe
from pvlib_sam3.tile import Tile


class StockLoop:
    """Runs the whole model, encoder included, in every step. `settings.precision` may not be auto."""

    model: nn.Module

    def __init__(
        self, settings: BackboneSettings, prompt: Prompt, phrase: str, recipe: Recipe, device: str = "cpu"
    ) -> None:
        self.settings, self.prompt, self.phrase, self.recipe = settings, prompt, phrase, recipe
        self.device, self.dtype = torch.device(device), DTYPES[settings.precision]
        with quiet():
            self.load(locate(settings.source))
        self.model.to(device).eval().requires_grad_(False)
        self.unfreeze()
        self.trained = {name: each for name, each in self.model.named_parameters() if each.requires_grad}
        self.optimiser = torch.optim.Adam(self.trained.values(), recipe.learning_rate)

    def logits(self, tiles: list[Tile]) -> Tensor:
        with autocast(self.device, self.dtype):
            return self.forward(tiles)

    def step(self, tiles: list[Tile]) -> float:
        mask = torch.from_numpy(np.stack([tile.mask for tile in tiles])).to(self.device)
        valid = torch.from_numpy(np.stack([tile.valid for tile in tiles])).to(self.device)
        self.optimiser.zero_grad()
        loss = segmentation_loss(self.logits(tiles).float(), mask, valid, self.recipe)
        loss.backward()
        self.optimiser.step()
        return loss.item()


class StockSam3(StockLoop):
    def load(self, folder: object) -> None:
        self.model = Sam3Model.from_pretrained(folder, dtype=torch.float32)
        self.processor = Sam3Processor.from_pretrained(folder)
        if self.dtype != torch.float32 and self.device.type == "cpu":
            encode_boxes = self.model.geometry_encoder._encode_boxes

            @torch.autocast("cpu", enabled=False)  # the one patch: roi_align crashes under CPU autocast
            def in_fp32(boxes: Tensor, mask: Tensor, labels: Tensor, features: Tensor) -> tuple:
                return encode_boxes(boxes, mask, labels, features.float())

            self.model.geometry_encoder._encode_boxes = in_fp32

    def unfreeze(self) -> None:
        text, geometry = [self.model.text_encoder, self.model.text_projection], [self.model.geometry_encoder]
        for part in [
            self.model.mask_decoder,
            *{"text": text, "box": geometry, "hybrid": text + geometry}[self.prompt],
        ]:
            part.train().requires_grad_(True)

    def forward(self, tiles: list[Tile]) -> Tensor:
        return sam3_logits(self.model, self.processor, tiles, self.prompt, self.phrase, self.settings.readout)


class StockSam2(StockLoop):
    def load(self, folder: object) -> None:
        side = self.settings.input_px
        config = Sam2Model.config_class.from_pretrained(folder)
        config.prompt_encoder_config.image_size = side
        config.vision_config.backbone_feature_sizes = [[side // stride] * 2 for stride in (4, 8, 16)]
        config.mask_decoder_config.dynamic_multimask_via_stability = False
        self.model = Sam2Model.from_pretrained(folder, config=config, dtype=torch.float32)
        self.processor = Sam2Processor.from_pretrained(folder)
        self.processor.target_size = side
        text_folder = locate(self.settings.text_source)
        tokens = AutoTokenizer.from_pretrained(text_folder)(self.phrase, return_tensors="pt")
        with torch.no_grad():
            words = AutoModel.from_pretrained(text_folder)(**tokens).last_hidden_state
        self.sentence = F.normalize(words.mean(1)).to(self.device)
        self.model.phrase_projection = nn.Linear(words.shape[-1], 256)

    def unfreeze(self) -> None:
        decoder, encoder = self.model.mask_decoder, self.model.prompt_encoder
        decoder.train().requires_grad_(True)
        decoder.conv_s0.requires_grad_(False)
        decoder.conv_s1.requires_grad_(False)
        encoder.point_embed.requires_grad_(self.prompt not in ("text", "none"))
        encoder.not_a_point_embed.requires_grad_(self.prompt not in ("text", "none"))
        self.model.phrase_projection.requires_grad_(self.prompt in ("text", "hybrid", "none"))

    def forward(self, tiles: list[Tile]) -> Tensor:
        side = self.settings.input_px
        images = self.processor.image_processor(
            [tile.image for tile in tiles], size={"height": side, "width": side}, return_tensors="pt"
        )
        levels = self.model.get_image_embeddings(images.pixel_values.to(self.device))
        masks = [
            self._decode(tile, [level[index, None] for level in levels]) for index, tile in enumerate(tiles)
        ]
        return F.interpolate(torch.cat(masks).float(), tiles[0].mask.shape, mode="bilinear")[:, 0]

    def _decode(self, tile: Tile, levels: list[Tensor]) -> Tensor:
        boxes = points = labels = None
        options = {"original_sizes": [list(tile.mask.shape)], "return_tensors": "pt"}
        if self.prompt == "point":
            points = self.processor(input_points=[tile.points[:, None].tolist()], **options).input_points
            points, labels = (
                points.to(self.device),
                torch.ones(points.shape[:-1], dtype=torch.int, device=self.device),
            )
        elif self.prompt in ("box", "hybrid") and len(tile.boxes):
            boxes = self.processor(input_boxes=[tile.boxes.tolist()], **options).input_boxes.to(self.device)
        tokens, dense = self.model.prompt_encoder(points, labels, boxes, None)
        if self.prompt in ("text", "hybrid", "none"):
            phrase = self.model.phrase_projection(self.sentence)[None, None]
            tokens = (
                phrase
                if tokens is None
                else torch.cat([tokens, phrase.expand(1, len(tile.boxes), 1, -1)], dim=2)
            )
        masks, *_ = self.model.mask_decoder(
            image_embeddings=levels[-1],
            image_positional_embeddings=self.model.get_image_wide_positional_embeddings(),
            sparse_prompt_embeddings=tokens,
            dense_prompt_embeddings=dense,
            multimask_output=False,
            high_resolution_features=levels[:-1],
        )
        return masks.max(1).values


def stock_loop(
    settings: BackboneSettings, prompt: Prompt, phrase: str, recipe: Recipe, device: str = "cpu"
) -> StockLoop:
    return {"sam3": StockSam3, "sam2": StockSam2}[settings.name](settings, prompt, phrase, recipe, device)
