"""The AUPR that the papers report on NSL-KDD, by the `variant` that reruns each row."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Published:
    title: str
    folder: str
    groups: tuple[str | None, ...]
    """None is all attacks."""
    random: tuple[float, ...]
    """Empty where an earlier table of the same paper has it."""
    rows: dict[str, tuple[float, ...]]


ZHOU_GROUPS = ("dos", "probe", "u2r", "r2l")
TABLES = {
    "zhou_table5": Published(
        "Zhou et al., Tables 1 and 5",
        "zhou",
        ZHOU_GROUPS,
        (0.431, 0.197, 0.007, 0.218),
        {
            "tc": (0.909, 0.943, 0.030, 0.401),
            "svm_synthetic": (0.891, 0.838, 0.014, 0.320),
            "ns_nn2": (0.517, 0.223, 0.009, 0.217),
            "ns_nn3": (0.669, 0.411, 0.009, 0.217),
            "ns_nn4": (0.431, 0.197, 0.009, 0.217),
            "ocsvm": (0.891, 0.834, 0.018, 0.356),
            "isof_50": (0.945, 0.941, 0.046, 0.398),
            "deep_svdd": (0.824, 0.756, 0.031, 0.492),
        },
    ),
    "zhou_table3": Published(
        "Zhou et al., Table 3",
        "zhou",
        ZHOU_GROUPS,
        (),
        {
            "width_1000": (0.909, 0.939, 0.026, 0.392),
            "width_678": (0.911, 0.938, 0.029, 0.394),
            "width_335": (0.907, 0.938, 0.028, 0.393),
            "width_119": (0.883, 0.911, 0.021, 0.371),
            "width_59": (0.864, 0.898, 0.022, 0.373),
            "depth_2": (0.877, 0.884, 0.015, 0.330),
            "depth_4": (0.905, 0.941, 0.031, 0.409),
            "depth_5": (0.884, 0.918, 0.029, 0.396),
            "depth_8": (0.880, 0.904, 0.027, 0.382),
            "depth_11": (0.893, 0.911, 0.026, 0.378),
            "depth_27": (0.431, 0.197, 0.007, 0.218),
            "relu": (0.908, 0.940, 0.030, 0.401),
            "logistic": (0.843, 0.729, 0.005, 0.111),
            "no_decay": (0.887, 0.887, 0.019, 0.311),
            "ratio_30": (0.883, 0.860, 0.024, 0.330),
            "continuous": (0.878, 0.749, 0.031, 0.447),
        },
    ),
    "lau": Published(
        "Lau et al., Tables 1, 2 and 3",
        "lau",
        ("dos", "probe", "u2r", "r2l", None),
        (0.435, 0.200, 0.007, 0.220, 0.569),
        {
            "svm_seen": (0.959, 0.787, 0.037, 0.524, 0.948),
            "ocsvm_n": (0.835, 0.849, 0.382, 0.745, 0.920),
            "ocsvm_a": (0.779, 0.827, 0.405, 0.760, 0.897),
            "isof_n": (0.964, 0.960, 0.039, 0.438, 0.957),
            "isof_a": (0.765, 0.850, 0.089, 0.392, 0.865),
            "lof_n": (0.759, 0.501, 0.046, 0.451, 0.824),
            "lof_a": (0.495, 0.567, 0.039, 0.455, 0.718),
            "hs": (0.960, 0.842, 0.024, 0.240, 0.909),
            "es": (0.953, 0.772, 0.114, 0.625, 0.943),
            "gs1": (0.918, 0.798, 0.399, 0.709, 0.929),
            "gs2": (0.936, 0.853, 0.407, 0.778, 0.953),
            "gs3": (0.817, 0.709, 0.500, 0.692, 0.880),
            "gs4": (0.785, 0.668, 0.507, 0.666, 0.851),
            "gs5": (0.724, 0.607, 0.504, 0.618, 0.793),
        },
    ),
}
SLOW = {"depth_27", "ns_nn3", "ns_nn4"}
"""The rows that take over 20 minutes on two cores."""
