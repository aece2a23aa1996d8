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
    """PiMAE's losses, masks and reconstructions. Train on `losses`. A missing modality's fields are None.

    Args:
        losses: scalars to sum, under "point", "image" and "cross".
        point_mask: (B, G) bool, True for masked groups.
        patch_mask: (B, P) bool in row-major order, True for masked patches.
        centers: (B, G, 3) the groups' centres, in metres.
        groups: (B, G, K, 3) offsets from the centres.
        predicted_groups: as `groups`, with the masked ones predicted. It is detached.
        image: (B, 3, height, width) resized, from 0 to 1.
        reconstruction: as `image`, with the masked patches predicted. It is detached.

    Example:
        >>> model = PiMAE(image_size=(32, 32), samples=16, groups=5, group_size=4, width=16, decoder_width=12)
        >>> points, images, projection = torch.rand(1, 20, 3), torch.rand(1, 3, 32, 32), torch.eye(3, 4)[None]
        >>> model(points, images, projection).predicted_groups.shape
        torch.Size([1, 5, 4, 3])
    """

    losses: dict[str, Tensor]
    point_mask: Tensor | None
    patch_mask: Tensor | None
    centers: Tensor | None
    groups: Tensor | None
    predicted_groups: Tensor | None
    image: Tensor | None
    reconstruction: Tensor | None


class CrossAttention(NamedTuple):
    """Attention weights between point groups and image patches.

    They are shares of a softmax over all tokens, so a row sums to the attention paid to the other modality.

    Args:
        points_to_image: (B, heads, G, P).
        image_to_points: (B, heads, P, G).
        centers: (B, G, 3) the groups' centres, in metres.
        image: (B, 3, height, width) resized, from 0 to 1.

    Example:
        >>> model = PiMAE(image_size=(32, 32), samples=16, groups=5, group_size=4, width=16, decoder_width=12)
        >>> points, images, projection = torch.rand(1, 20, 3), torch.rand(1, 3, 32, 32), torch.eye(3, 4)[None]
        >>> model.cross_attention(points, images).image_to_points.shape
        torch.Size([1, 4, 4, 5])
    """

    points_to_image: Tensor
    image_to_points: Tensor
    centers: Tensor
    image: Tensor


class PiMAE(nn.Module):
    """PiMAE (Chen et al., CVPR 2023): a masked autoencoder for point clouds with their images.

    The defaults are the published settings. Any depth may be 0.

    Args:
        modalities: "both", "points" or "images". One alone is masked at random, and has no cross-modal loss.
        masking: "complement" (the image shows what the points hide, and the reverse), "uniform" (both hide the same
            places) or "random".
        mask_ratio: the share of groups and of patches that are masked.
        block_masking: mask the groups nearest to a random one.
        cross_target: what masked groups predict of the image: its decoder's "features", its "pixels" or "none".
        normalize_patches: standardise each target patch by its own mean and variance.
        width: the channels of the encoders.
        heads: the attention heads of the encoders.
        hidden: the feed-forward channels of the point encoder and the shared encoder.
        dropout: the dropout rate of those two encoders.
        specific_depth: the layers of each modality's own encoder.
        shared_depth: the layers of the shared encoder.
        decoder_width: the channels of the decoders.
        decoder_heads: the attention heads of the decoders.
        shared_decoder_depth: the layers of the shared decoder.
        specific_decoder_depth: the layers of each modality's own decoder.
        drop_path: the stochastic depth rate of the point decoder's last layer.
        image_size: the (height, width) that images are resized to, in pixels.
        patch_size: the side of a patch, in pixels.
        samples: how many points farthest point sampling keeps.
        groups: G, the number of groups among those points.
        group_size: K, the points in a group.

    Example:
        >>> model = PiMAE(image_size=(32, 32), samples=16, groups=5, group_size=4, width=16, decoder_width=12)
        >>> points, images, projection = torch.rand(1, 20, 3), torch.rand(1, 3, 32, 32), torch.eye(3, 4)[None]
        >>> sum(model(points, images, projection).losses.values()).backward()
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
        """Tokenise, mask and reconstruct a batch.

        Args:
            points: (B, N, 3) in metres; None for a model of images alone.
            images: (B, 3, H, W) RGB from 0 to 1, of any size; None for a model of points alone.
            projection: (B, 3, 4) from the points to the images as given; None for a model of one modality.
            generator: draws the masks.

        Returns:
            A `PiMAEOutput`, whose `losses` are to be summed.

        Example:
            >>> model = PiMAE(image_size=(32, 32), samples=16, groups=5, group_size=4, width=16, decoder_width=12)
            >>> points, images, projection = torch.rand(1, 20, 3), torch.rand(1, 3, 32, 32), torch.eye(3, 4)[None]
            >>> list(model(points, images, projection).losses)
            ['point', 'image', 'cross']
        """
        tokens = self.tokenize(points, images, projection)
        return self.reconstruct(tokens, *self.mask(tokens, generator=generator))

    def tokenize(self, points: Tensor | None, images: Tensor | None, projection: Tensor | None = None) -> Tokens:
        """Cut the inputs into point groups and image patches. It uses no weights.

        Args:
            points: (B, N, 3) in metres; None for a model of images alone.
            images: (B, 3, H, W) RGB from 0 to 1, of any size; None for a model of points alone.
            projection: (B, 3, 4) from the points to the images as given. Aligned masking and the cross-modal loss
                need it.

        Returns:
            The `Tokens`, for `mask` and `reconstruct`.

        Example:
            >>> model = PiMAE(image_size=(32, 32), samples=16, groups=5, group_size=4, width=16, decoder_width=12)
            >>> points, images, projection = torch.rand(1, 20, 3), torch.rand(1, 3, 32, 32), torch.eye(3, 4)[None]
            >>> model.tokenize(points, images, projection).patches.shape
            torch.Size([1, 4, 768])
        """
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
        """Choose which groups and patches to mask. It uses no weights.

        Args:
            tokens: the result of `tokenize`.
            generator: draws the masks.

        Returns:
            Bool masks of the groups (B, G) and the patches (B, P), True where masked; None for a missing modality.

        Example:
            >>> model = PiMAE(image_size=(32, 32), samples=16, groups=5, group_size=4, width=16, decoder_width=12)
            >>> points, images, projection = torch.rand(1, 20, 3), torch.rand(1, 3, 32, 32), torch.eye(3, 4)[None]
            >>> point_mask, patch_mask = model.mask(model.tokenize(points, images, projection))
            >>> int(point_mask.sum()), int(patch_mask.sum())
            (3, 2)
        """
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
        """Encode the visible tokens, predict the masked ones and compute the losses.

        Args:
            tokens: the result of `tokenize`.
            point_mask: (B, G) bool, True where masked, and with as many masked as `mask` gives.
            patch_mask: (B, P), likewise.

        Returns:
            A `PiMAEOutput`.

        Example:
            >>> model = PiMAE(image_size=(32, 32), samples=16, groups=5, group_size=4, width=16, decoder_width=12)
            >>> points, images, projection = torch.rand(1, 20, 3), torch.rand(1, 3, 32, 32), torch.eye(3, 4)[None]
            >>> tokens = model.tokenize(points, images, projection)
            >>> model.reconstruct(tokens, *model.mask(tokens)).reconstruction.shape
            torch.Size([1, 3, 32, 32])
        """
        visible, hidden = {}, {}
        if self.has_images:
            check_shape("patch_mask", patch_mask, *tokens.patches.shape[:2], like=tokens.patches)
            visible["image"], hidden["image"] = masks.split(patch_mask, self.masked_patches)
        if self.has_points:
            check_shape("point_mask", point_mask, *tokens.centers.shape[:2], like=tokens.centers)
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
        """Compute the shared encoder's features, with nothing masked.

        Args:
            points: (B, N, 3) in metres; None for a model of images alone.
            images: (B, 3, H, W) RGB from 0 to 1, of any size; None for a model of points alone.

        Returns:
            Tokens under "class" (B, 1, width), "image" (B, P, width) and "point" (B, G, width).

        Example:
            >>> model = PiMAE(image_size=(32, 32), samples=16, groups=5, group_size=4, width=16, decoder_width=12)
            >>> points, images, projection = torch.rand(1, 20, 3), torch.rand(1, 3, 32, 32), torch.eye(3, 4)[None]
            >>> model.encode(points, images)["point"].shape
            torch.Size([1, 5, 16])
        """
        tokens = self.tokenize(points, images)
        return self._encode(tokens, self._all_places(tokens))

    @torch.no_grad()
    def cross_attention(self, points: Tensor, images: Tensor, *, layer: int = -1) -> CrossAttention:
        """Compute one shared layer's attention between groups and patches, unmasked and in evaluation mode.

        Args:
            points: (B, N, 3) in metres.
            images: (B, 3, H, W) RGB from 0 to 1, of any size.
            layer: the index of a layer of the shared encoder.

        Returns:
            A `CrossAttention`, without gradients.

        Example:
            >>> model = PiMAE(image_size=(32, 32), samples=16, groups=5, group_size=4, width=16, decoder_width=12)
            >>> points, images, projection = torch.rand(1, 20, 3), torch.rand(1, 3, 32, 32), torch.eye(3, 4)[None]
            >>> model.cross_attention(points, images).points_to_image.shape
            torch.Size([1, 4, 5, 4])
        """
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
