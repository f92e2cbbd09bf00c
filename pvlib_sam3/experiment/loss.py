"""Dice + focal loss."""

from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

from pvlib_sam3.settings import Recipe


def segmentation_loss(logits: Tensor, mask: Tensor, valid: Tensor, recipe: Recipe) -> Tensor:
    """The mean over tiles. All three are (B, H, W); `mask` and `valid` are bool.

    Smoothing by one pixel keeps Dice finite on an empty tile, where it still punishes false alarms.
    """
    target = (mask & valid).float()
    focal = sigmoid_focal_loss(logits, target, recipe.focal_alpha, recipe.focal_gamma)
    focal = (focal * valid).sum((1, 2)) / valid.sum((1, 2)).clamp(min=1)
    probability = logits.sigmoid() * valid
    dice = 1 - (2 * (probability * target).sum((1, 2)) + 1) / ((probability + target).sum((1, 2)) + 1)
    return (recipe.focal_weight * focal + recipe.dice_weight * dice).mean()
