"""The figures of Nakata et al., "Revisiting a kNN-based Image Classification System with
High-capacity Storage" (ECCV 2022), as accuracy in percent."""

_CLIP = ("clip-rn50", "clip-rn101", "clip-vit-b32", "clip-vit-b16", "clip-vit-l14")
DATA_SETS = ("cifar-10", "cifar-100", "stl-10", "imagenet")

Figures = dict[tuple[str, str], float]  # By data set and encoder.


def _by_encoder(*rows: tuple[float, ...]) -> Figures:
    return {
        (data, encoder): figure
        for data, row in zip(DATA_SETS, rows, strict=True)
        for encoder, figure in zip(_CLIP, row, strict=True)
    }


TABLE_1: Figures = {
    (data, encoder): figure
    for encoder, row in {
        "timm:resnet50.tv_in1k": (85.9, 64.7, 96.7, 74.9),
        "clip-vit-b16": (94.4, 74.3, 98.9, 74.0),
        "timm:vit_base_patch16_224.mae": (51.8, 23.2, 66.6, 26.7),
    }.items()
    for data, figure in zip(DATA_SETS, row, strict=True)
}
ZERO_SHOT = _by_encoder(
    (75.6, 81.0, 91.3, 91.6, 96.2),
    (41.6, 49.0, 65.1, 68.7, 77.9),
    (94.3, 96.7, 97.2, 98.2, 99.3),
    (59.6, 62.2, 63.2, 68.6, 75.3),
)
# Table 2 prints 67.0 for ViT-B/32 on ImageNet, and Table 3 prints 69.0 for the same setting.
TABLE_2 = _by_encoder(
    (82.8, 87.3, 92.7, 94.4, 97.3),
    (55.7, 63.6, 71.5, 74.3, 81.7),
    (96.8, 98.1, 98.4, 98.9, 99.6),
    (65.0, 69.7, 67.0, 74.0, 79.7),
)
MIRRORED = _by_encoder(
    (83.6, 87.8, 93.0, 94.3, 97.3),
    (56.8, 63.9, 71.8, 74.7, 81.7),
    (97.0, 97.9, 98.3, 99.1, 99.6),
    (65.4, 70.2, 69.2, 74.3, 79.8),
)
STEPS = {"cifar-100": 20, "imagenet-100": 10, "imagenet": 10}
_TABLE_4 = (
    ("cifar-100", "clip-rn50"),
    ("imagenet-100", "clip-vit-b32"),
    ("imagenet", "clip-vit-l14"),
)
BY_TASK: Figures = dict(zip(_TABLE_4, (90.8, 94.3, 94.2), strict=True))
BY_CLASS: Figures = dict(zip(_TABLE_4, (67.9, 85.1, 85.5), strict=True))

_TABLE_5 = [("imagenet", encoder) for encoder in _CLIP]
BEFORE_CLEANING: Figures = dict(zip(_TABLE_5, (71.2, 75.7, 75.0, 79.3, 83.9), strict=True))
AFTER_CLEANING: Figures = dict(zip(_TABLE_5, (71.4, 76.1, 75.4, 79.6, 84.0), strict=True))

# Figure 5: search time as a percentage of encoding time, on an A100, by encoder and bank size.
SEARCH_OVERHEAD = {("clip-vit-l14", 1_280_000): 3.6}
