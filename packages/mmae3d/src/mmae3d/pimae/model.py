"""The model: tokenise, mask, encode, decode, and score the reconstruction."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mmae3d._checks import check_at_least, check_shape
from mmae3d.camera import points_to_patches, points_to_pixels, resize_projection
from mmae3d.layers import EncoderLayer, ViTBlock, initialise
from mmae3d.pimae import masking as masks
from mmae3d.pimae.branches import ImageDecoder, ImageEmbedding, PointDecoder, PointEmbedding
from mmae3d.pimae.cross_modal import sample_upscaled
from mmae3d.pimae.tokens import Tokens, group_points, resize, to_image, to_patches
from mmae3d.points import chamfer_distance

PerModality = dict[str, Tensor]  # under "image" and "point", in that order, or under one of them


class PiMAEOutput(NamedTuple):
    """Only `losses` carry gradients. Masks are True where hidden. The fields of a modality left out are None."""

    losses: dict[str, Tensor]  # scalars to sum: "point", "image", "cross"
    point_mask: Tensor | None  # (B, G)
    patch_mask: Tensor | None  # (B, P), row by row
    centers: Tensor | None  # (B, G, 3)
    groups: Tensor | None  # (B, G, K, 3), relative to the centres
    predicted_groups: Tensor | None  # as `groups`, with the hidden ones predicted
    image: Tensor | None  # (B, 3, height, width), resized, 0..1
    reconstruction: Tensor | None  # as `image`, with the hidden patches predicted


class CrossAttention(NamedTuple):
    """Shares of a softmax over all tokens, so a row sums to the attention paid to the other modality."""

    points_to_image: Tensor  # (B, heads, G, P)
    image_to_points: Tensor  # (B, heads, P, G)
    centers: Tensor  # (B, G, 3)
    image: Tensor  # (B, 3, height, width), resized, 0..1


class PiMAE(nn.Module):
    """A masked autoencoder for point clouds with their images. The defaults are the published settings.

    `masking` is "complement" (the image shows what the points hide, and the reverse), "uniform" (both hide the same
    places) or "random". `cross_target` is "features", "pixels" or "none". `modalities` is "both", "points" or
    "images"; one alone is masked at random and has no cross-modal loss. Any depth may be 0.
    """

    def __init__(
        self,
        *,
        modalities: str = "both",
        masking: str = "complement",
        mask_ratio: float = 0.6,
        block_masking: bool = False,
        cross_target: str = "features",
        normalize_patches: bool = False,
        width: int = 256,
        heads: int = 4,
        hidden: int = 128,
        dropout: float = 0.1,
        specific_depth: int = 3,
        shared_depth: int = 3,
        decoder_width: int = 192,
        decoder_heads: int = 3,
        shared_decoder_depth: int = 1,
        specific_decoder_depth: int = 2,
        drop_path: float = 0.1,
        image_size: tuple[int, int] = (256, 352),
        patch_size: int = 16,
        samples: int = 2048,
        groups: int = 128,
        group_size: int = 32,
    ) -> None:
        super().__init__()
        _check_choice("modalities", modalities, ("both", "points", "images"))
        _check_choice("masking", masking, masks.STRATEGIES)
        _check_choice("cross_target", cross_target, ("features", "pixels", "none"))
        check_at_least(0, specific_depth=specific_depth, shared_depth=shared_depth)
        check_at_least(0, shared_decoder_depth=shared_decoder_depth, specific_decoder_depth=specific_decoder_depth)
        check_at_least(1, patch_size=patch_size, hidden=hidden)
        check_at_least(2, width=width, decoder_width=decoder_width, group_size=group_size)
        check_at_least(max(groups, group_size), samples=samples)
        if len(image_size) != 2 or any(side < 1 or side % patch_size for side in image_size):
            raise ValueError(f"image_size must be (height, width) in multiples of {patch_size}, not {image_size}")
        self.has_points, self.has_images = modalities != "images", modalities != "points"
        self.masking, self.cross_target = (masking, cross_target) if modalities == "both" else ("random", "none")
        self.block_masking, self.normalize_patches = block_masking, normalize_patches
        self.samples, self.groups, self.group_size = samples, groups, group_size
        self.image_size, self.patch_size = (image_size[0], image_size[1]), patch_size
        self.grid = image_size[0] // patch_size, image_size[1] // patch_size
        self.patches = self.grid[0] * self.grid[1]
        self.masked_groups = masks.masked_groups(groups, mask_ratio)
        self.masked_patches = masks.masked_patches(self.patches, mask_ratio, self.masking)
        if (self.has_points and not 0 < self.masked_groups < groups) or (
            self.has_images and not 0 < self.masked_patches < self.patches
        ):
            raise ValueError(f"mask_ratio must leave some tokens hidden and some visible, but {mask_ratio} does not")

        def layers(depth: int) -> nn.Sequential:
            return nn.Sequential(*(EncoderLayer(width, heads, hidden=hidden, dropout=dropout) for _ in range(depth)))

        decoder = width, decoder_width, decoder_heads, specific_decoder_depth
        if self.has_points:
            self.point_embedding, self.point_encoder = PointEmbedding(width), layers(specific_depth)
            self.point_decoder = PointDecoder(*decoder, group_size, drop_path)
        if self.has_images:
            self.image_embedding = ImageEmbedding(width, self.grid, patch_size)
            self.image_encoder = nn.Sequential(*(ViTBlock(width, heads) for _ in range(specific_depth)))
            self.image_decoder = ImageDecoder(*decoder, self.grid, patch_size)
        self.shared_encoder = layers(shared_depth)
        self.class_token = nn.Parameter(torch.zeros(width)) if shared_depth else None
        blocks = (ViTBlock(decoder_width, decoder_heads) for _ in range(shared_decoder_depth))
        self.shared_decoder = nn.Sequential(*blocks)
        self.shared_norm = nn.LayerNorm(decoder_width, 1e-6) if shared_decoder_depth else nn.Identity()
        if self.cross_target != "none":
            self.cross_head = nn.Linear(decoder_width, group_size * (3 if cross_target == "pixels" else decoder_width))
            initialise(self.cross_head)

    def forward(
        self,
        points: Tensor | None,
        images: Tensor | None,
        projection: Tensor | None,
        *,
        generator: torch.Generator | None = None,
    ) -> PiMAEOutput:
        """`points` is `(B, N, 3)`, `images` `(B, 3, H, W)` RGB from 0 to 1, and `projection` `(B, 3, 4)` joins them.

        `generator` draws the masks. What a model of one modality does not read may be None.
        """
        tokens = self.tokenize(points, images, projection)
        return self.reconstruct(tokens, *self.mask(tokens, generator=generator))

    def tokenize(self, points: Tensor | None, images: Tensor | None, projection: Tensor | None = None) -> Tokens:
        """Cut the inputs into groups and patches. No weights are involved."""
        centers = groups = image = patches = resized = None
        if self.has_points:
            sizes = {"samples": self.samples, "groups": self.groups, "group_size": self.group_size}
            centers, groups = group_points(_given("points", points), **sizes)
        if self.has_images:
            images = _given("images", images)
            image = resize(images, self.image_size)
            patches = to_patches(image, self.patch_size)
            if centers is not None:
                check_shape("images", images, len(centers), 3, "H", "W", like=centers)
            if centers is not None and projection is not None:
                check_shape("projection", projection, len(centers), 3, 4, like=centers)
                resized = resize_projection(projection, (images.shape[2], images.shape[3]), self.image_size)
        return Tokens(centers, groups, image, patches, resized)

    def mask(self, tokens: Tokens, *, generator: torch.Generator | None = None) -> tuple[Any, Any]:
        """Which groups `(B, G)` and which patches `(B, P)` to hide; None for a modality that is left out."""
        point_mask = patch_mask = None
        if tokens.centers is not None:
            point_mask = masks.mask_groups(tokens.centers, self.masked_groups, self.block_masking, generator)
        if tokens.patches is not None:
            rank = masks.noise(tokens.patches.shape[:2], tokens.patches.device, generator)
            if self.masking != "random" and tokens.centers is not None and point_mask is not None:
                projection = _given("projection", tokens.projection)
                under = points_to_patches(tokens.centers, projection, self.image_size, patch_size=self.patch_size)
                hits = masks.patch_hits(under, point_mask, self.patches)
                rank = rank + hits if self.masking == "complement" else rank - hits
            patch_mask = masks.lowest(rank, self.masked_patches)
        return point_mask, patch_mask

    def reconstruct(self, tokens: Any, point_mask: Any, patch_mask: Any) -> PiMAEOutput:
        """The rest of `forward`, on `tokenize`'s result. The masks must hide as many tokens as `mask`'s do."""
        visible, hidden = {}, {}
        if self.has_images:
            visible["image"], hidden["image"] = masks.split(patch_mask, self.masked_patches)
        if self.has_points:
            visible["point"], hidden["point"] = masks.split(point_mask, self.masked_groups)
        decoded = self._decode(tokens, self._encode(tokens, visible), visible)

        losses, predicted_groups, reconstruction = {}, None, None
        if self.has_points:
            features = _take(decoded["point"], hidden["point"])
            losses["point"], predicted_groups = self._score_points(tokens.groups, features, hidden["point"])
        if self.has_images:
            losses["image"], reconstruction = self._score_image(tokens.patches, decoded["image"], hidden["image"])
        if self.cross_target != "none":
            losses["cross"] = self._cross_loss(tokens, features, hidden["point"], decoded["image"].detach())
        return PiMAEOutput(
            losses,
            point_mask,
            patch_mask,
            tokens.centers,
            tokens.groups,
            predicted_groups,
            tokens.image,
            reconstruction,
        )

    def encode(self, points: Tensor | None, images: Tensor | None) -> dict[str, Tensor]:
        """The shared encoder's tokens with nothing hidden: "class" `(B, 1, width)`, "image" and "point"."""
        tokens = self.tokenize(points, images)
        return self._encode(tokens, self._all_places(tokens))

    @torch.no_grad()
    def cross_attention(self, points: Tensor, images: Tensor, *, layer: int = -1) -> CrossAttention:
        """One shared layer's attention between groups and patches, with nothing hidden, in evaluation mode."""
        depth = len(self.shared_encoder)
        if not (self.has_points and self.has_images and -depth <= layer < depth):
            raise ValueError(f"cross_attention needs both modalities and a shared layer {layer}; there are {depth}")
        modes = {module: module.training for module in self.modules()}
        try:
            self.eval()
            tokens: Any = self.tokenize(points, images)
            joined = torch.cat(list(self._encode_apart(tokens, self._all_places(tokens)).values()), 1)
            chosen: Any = self.shared_encoder[layer]
            weights = chosen.attention.weights(chosen.norm1(self.shared_encoder[:layer](joined)))
        finally:
            for module, training in modes.items():
                module.training = training
        image, point = slice(1, 1 + self.patches), slice(1 + self.patches, None)
        return CrossAttention(weights[..., point, image], weights[..., image, point], tokens.centers, tokens.image)

    def _all_places(self, tokens: Tokens) -> PerModality:
        return {
            name: torch.arange(values.shape[1], device=values.device).expand(len(values), -1)
            for name, values in (("image", tokens.patches), ("point", tokens.centers))
            if values is not None
        }

    def _encode_apart(self, tokens: Any, visible: PerModality) -> dict[str, Tensor]:
        """The shared encoder's input. Only visible tokens are embedded."""
        parts = {}
        if self.has_images:
            patches = _take(tokens.patches, visible["image"])
            parts["image"] = self.image_encoder(self.image_embedding(patches, visible["image"]))
        if self.has_points:
            centers, groups = _take(tokens.centers, visible["point"]), _take(tokens.groups, visible["point"])
            parts["point"] = self.point_encoder(self.point_embedding(centers, groups))
        if self.class_token is None:
            return parts
        return {"class": self.class_token.expand(len(next(iter(parts.values()))), 1, -1), **parts}

    def _encode(self, tokens: Tokens, visible: PerModality) -> dict[str, Tensor]:
        return _together(self._encode_apart(tokens, visible), self.shared_encoder)

    def _decode(self, tokens: Any, encoded: dict[str, Tensor], visible: PerModality) -> PerModality:
        parts = {}
        if self.has_images:
            parts["image"] = self.image_decoder.enter(encoded["image"], visible["image"], self.image_decoder.positions)
        if self.has_points:
            positions = self.point_decoder.position(tokens.centers.to(self.point_decoder.modality.dtype))
            parts["point"] = self.point_decoder.enter(encoded["point"], visible["point"], positions)
        parts = _together(parts, lambda joined: self.shared_norm(self.shared_decoder(joined)))
        if self.has_images:
            parts["image"] = self.image_decoder(parts["image"])
        if self.has_points:
            parts["point"] = self.point_decoder(parts["point"], positions)
        return parts

    def _score_points(self, groups: Tensor, features: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        predicted, true = self.point_decoder.head(features).unflatten(2, (-1, 3)).float(), _take(groups, hidden).float()
        # A diverged step gives a NaN loss, which a gradient scaler can skip, and not an error.
        loss = chamfer_distance(predicted.nan_to_num(0, 0, 0).flatten(0, 1), true.flatten(0, 1)).mean()
        return loss + 0 * predicted.sum(), _put(groups, hidden, predicted)

    def _score_image(self, patches: Tensor, decoded: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        predicted, true = self.image_decoder.head(_take(decoded, hidden)).float(), _take(patches, hidden)
        shown = predicted.detach()
        if self.normalize_patches:
            mean, spread = true.mean(2, keepdim=True), (true.var(2, keepdim=True) + 1e-6).sqrt()
            true, shown = (true - mean) / spread, shown * spread + mean
        image = to_image(_put(patches, hidden, shown), self.image_size, self.patch_size).clamp_(0, 1)
        return nn.functional.mse_loss(predicted, true), image

    def _cross_loss(self, tokens: Any, features: Tensor, hidden: Tensor, image_features: Tensor) -> Tensor:
        """Each hidden group predicts what the image holds at its points. Points outside the image do not count."""
        points = (_take(tokens.groups, hidden) + _take(tokens.centers, hidden)[:, :, None]).flatten(1, 2)
        pixels, inside = points_to_pixels(points, _given("projection", tokens.projection), self.image_size)
        if self.cross_target == "features":
            target = sample_upscaled(image_features.unflatten(1, self.grid), pixels, self.patch_size)
        else:
            target = sample_upscaled(to_patches(tokens.image, 1).unflatten(1, self.image_size), pixels, 1)
        errors = nn.functional.mse_loss(self.cross_head(features).float().view_as(target), target, reduction="none")
        return (errors.mean(2) * inside).sum() / inside.sum().clamp(min=1)


def _together(parts: dict[str, Tensor], stage: Any) -> dict[str, Tensor]:
    """Run `stage` on the parts as one sequence."""
    pieces = stage(torch.cat(list(parts.values()), 1)).split([part.shape[1] for part in parts.values()], 1)
    return dict(zip(parts, pieces, strict=True))


def _flat(values: Tensor, places: Tensor) -> Tensor:
    return (places + values.shape[1] * torch.arange(len(places), device=places.device)[:, None]).flatten()


def _take(values: Tensor, places: Tensor) -> Tensor:
    return values.flatten(0, 1).index_select(0, _flat(values, places)).unflatten(0, places.shape)


def _put(values: Tensor, places: Tensor, new: Tensor) -> Tensor:
    rows = new.detach().flatten(0, 1).to(values.dtype)
    return values.detach().flatten(0, 1).index_copy(0, _flat(values, places), rows).view_as(values)


def _given(name: str, tensor: Tensor | None) -> Tensor:
    if tensor is None:
        raise ValueError(f"this model needs {name}, but got None")
    return tensor


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
