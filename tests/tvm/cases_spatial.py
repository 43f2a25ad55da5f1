"""Cases for convolution, pooling, padding and image resampling."""

import itertools
from functools import partial

import numpy as np
from case import FORMS, Case, f16, f32, f64, i8, i32, i64, u8

WRITTEN = ("written",)


def correlate(data, weight):
    """A plain NCHW convolution, in float64."""
    windows = np.lib.stride_tricks.sliding_window_view(data.astype(np.float64), weight.shape[2:], axis=(2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, weight).astype(data.dtype)


def correlate_in_blocks(data, weight):
    """From NCHW4c and OIHW4i2o to NCHW2c."""
    plain_data = data.transpose(0, 1, 4, 2, 3).reshape(1, 8, 5, 5)
    plain_weight = weight.transpose(0, 5, 1, 4, 2, 3).reshape(6, 8, 3, 3)
    return correlate(plain_data, plain_weight).reshape(1, 3, 2, 3, 3).transpose(0, 1, 3, 4, 2)


def spread_channels_last(data, weight):
    """A transposed convolution from NWC and WOI, whose stride is its width."""
    return np.einsum("nwi,koi->nwko", data, weight).reshape(len(data), -1, weight.shape[1])


def shuffle(data, factor):
    *batch, _, height, width = data.shape
    blocks = data.reshape(-1, factor, factor, height, width).transpose(0, 3, 1, 4, 2)
    return blocks.reshape(*batch, -1, height * factor, width * factor)


CONVOLUTION = [
    Case("R.nn.conv1d(a, b)", f32(2, 3, 9), f32(4, 3, 3)),
    Case("R.nn.conv1d(a, b, 2, (1, 2), 2, 2)", f64("n=2", 4, "w=11"), f64(6, 2, 3)),
    Case("R.nn.conv1d(a, b, padding=1, data_layout='NWC', kernel_layout='WIO')", f32(2, 9, 3), f32(3, 3, 4)),
    Case("R.nn.conv2d(a, b, padding=1)", f32(2, 3, 7, 9), f32(4, 3, 3, 3)),
    Case("R.nn.conv2d(a, b, (2, 3), (0, 1, 2, 3), (2, 1))", f32("n=2", 3, "h=9", "w=8"), f32(4, 3, 2, 3)),
    Case("R.nn.conv2d(a, b, 2, (1, 2), groups=4)", f32(1, 4, 7, 7), f32(8, 1, 3, 3)),
    Case("R.nn.conv2d(a, b)", f32(1, "i=3", 5, 5), f32("o=2", "i=3", "k=2", "k=2")),
    Case("R.nn.conv2d(a, b)", f32(0, 3, 5, 5), f32(2, 3, 1, 1)),
    *(
        Case(
            f"R.nn.conv2d(a, b, padding=1, groups=2, data_layout='NHWC', kernel_layout='{layout}')",
            f32(2, 5, 6, 4),
            weight,
        )
        for layout, weight in [("HWIO", f32(3, 3, 2, 6)), ("OHWI", f32(6, 3, 3, 2))]
    ),
    Case("R.nn.conv2d(a, b, padding=1, out_dtype='int32')", i8(1, 3, 5, 5, low=-128, high=128), i8(2, 3, 3, 3)),
    Case("R.nn.conv2d(a, b, out_dtype='int32')", u8(1, 3, 5, 5, high=256), i8(2, 3, 3, 3)),
    Case("R.nn.conv2d(a, b, out_dtype='float32')", f16(1, 3, 5, 5), f16(2, 3, 3, 3)),
    Case("R.nn.conv2d(a, b)", f16(1, 64, 4, 4), f16(2, 64, 3, 3), reference=correlate, tolerance=2e-3),
    Case(
        "R.nn.conv2d(a, b, out_layout='NHWC')",
        f32(1, 3, 5, 6),
        f32(2, 3, 3, 3),
        reference=lambda a, b: correlate(a, b).transpose(0, 2, 3, 1),
        forms=WRITTEN,
    ),
    Case(
        "R.nn.conv2d(a, b, data_layout='NCHW4c', kernel_layout='OIHW4i2o', out_layout='NCHW2c')",
        f32(1, 2, 5, 5, 4),
        f32(3, 2, 3, 3, 4, 2),
        reference=correlate_in_blocks,
        forms=WRITTEN,
    ),
    Case("R.nn.conv3d(a, b, (1, 2, 1), (1, 0, 1))", f32("n=2", 2, 4, 5, 6), f32(3, 2, 2, 3, 3)),
    Case(
        "R.nn.conv3d(a, b, padding=(0, 1, 2, 2, 1, 0), dilation=2, data_layout='NDHWC', kernel_layout='DHWIO')",
        f32(1, 4, 5, 6, 2),
        f32(2, 2, 2, 2, 3),
    ),
    Case("R.nn.conv1d_transpose(a, b, 2, 1, 1)", f32(2, 3, 5), f32(3, 4, 3)),
    Case("R.nn.conv1d_transpose(a, b, 3, (2, 0), 2, 2, 2)", f64("n=2", 4, 5), f64(4, 3, 3)),
    Case(
        "R.nn.conv1d_transpose(a, b, 2, data_layout='NWC', kernel_layout='WOI')",
        f32(2, "w=5", 3),
        f32(2, 4, 3),
        reference=spread_channels_last,
        forms=WRITTEN,
    ),
    Case("R.nn.conv2d_transpose(a, b)", f32(1, 3, 4, 5), f32(3, 2, 3, 2)),
    Case("R.nn.conv2d_transpose(a, b, (2, 3), (1, 0, 2, 1), (1, 2), groups=2)", f32("n=2", 4, 4, 5), f32(4, 3, 3, 2)),
    Case("R.nn.conv2d_transpose(a, b, 2, 1, dilation=(2, 3))", f32(1, 2, "h=4", "w=3"), f32(2, 3, 3, 3)),
    Case("R.nn.conv2d_transpose(a, b, 2, out_dtype='int32')", i8(1, 2, 3, 3), i8(2, 3, 4, 4)),
    Case("R.nn.conv3d_transpose(a, b, 2, 1, 1)", f32(1, 2, 3, 4, 3), f32(2, 3, 3, 3, 3)),
    Case("R.nn.conv3d_transpose(a, b, dilation=2, groups=2)", f16(1, 2, 2, 3, 2), f16(2, 1, 2, 2, 2)),
]

# pool_size, strides, padding, dilation and ceil_mode.
WINDOWS = [
    ("1d", "3, 2, 1", f32(2, 3, 9)),
    ("1d", "3, 3, 1, 2, True", f32(2, 3, 9)),
    ("1d", "2, 3, 1, 1, True", f64("n=2", 1, 5)),
    ("1d", "2, 1, (3, 0), 1, False", f32(1, 2, 4)),
    ("2d", "2, 2, 0", f32(2, 3, 6, 7)),
    ("2d", "(3, 2), (2, 1), (1, 0, 2, 1), (1, 2), False", f32("n=2", 3, "h=7", "w=8")),
    ("2d", "3, 2, (1, 0), 1, True", f16(1, 2, 6, 8)),
    ("2d", "3, 2, 1, 1, True", f32(1, 2, "h=6", "w=7")),
    ("2d", "2, 1, 1", i64(1, 2, 4, 5)),
    ("3d", "(2, 3, 2), 2, 1, 1, True", f32(1, 2, 5, 6, 4)),
    ("3d", "2, 1, (0, 1, 0, 1, 0, 1), 2, False", f32("n=2", 1, 4, 4, 5)),
]
LAYOUTS = [
    ("1d", "NWC", f32(2, 7, 3)),
    ("2d", "NHWC", f32("n=2", 5, 7, 3)),
    ("2d", "NCHW4c", f32(1, 2, 5, 7, 4)),
    ("3d", "NDHWC", f32(1, 4, 5, 7, 2)),
]

POOLING = [
    *(Case(f"R.nn.max_pool{rank}(a, {window})", tensor) for rank, window, tensor in WINDOWS),
    *(
        Case(f"R.nn.avg_pool{rank}(a, {window}{option})", tensor)
        for rank, window, tensor in WINDOWS
        for option in [", count_include_pad=False", ", count_include_pad=True"]
    ),
    *(
        Case(f"R.nn.{kind}_pool{rank}(a, {arguments}, layout='{layout}')", tensor)
        for rank, layout, tensor in LAYOUTS
        for kind, arguments in [("max", "3, 2, 1"), ("avg", "3, 2, 1"), ("adaptive_avg", "3")]
    ),
    Case("R.nn.max_pool2d(a, 3, padding=1)", i8(1, 2, 4, 4, high=0)),
    Case(
        "R.nn.max_pool1d(a, 2, 2, out_layout='NWC')",
        f32(values=[[[np.nan, 1, -np.inf, -np.inf], [1, np.nan, 2, 3]]]),
        reference=lambda a: a.reshape(1, 2, 2, 2).max(3).transpose(0, 2, 1),
        forms=WRITTEN,
    ),
    Case("R.nn.adaptive_avg_pool1d(a, 7)", f64(2, 3, 4)),
    Case("R.nn.adaptive_avg_pool1d(a, 3)", i32(2, 3, 8)),
    Case("R.nn.adaptive_avg_pool2d(a, 1)", f32("n=2", 3, "h=5", "w=4")),
    Case("R.nn.adaptive_avg_pool2d(a, (3, 4))", f32(1, 3, "h=11", "w=8")),
    Case("R.nn.adaptive_avg_pool2d(a, (2, 4))", f16(1, 3, 6, 10)),
    Case("R.nn.adaptive_avg_pool2d(a)", f32(1, 2, 3, 4)),
    Case("R.nn.adaptive_avg_pool3d(a, (2, 1, 3))", f32(1, 2, 5, 4, 6)),
    *(
        Case(f"R.nn.pad(a, [0, 0, 2, 1, 0, 3], '{mode}', 2.0)", tensor)
        for mode in ["constant", "reflect", "replicate", "circular"]
        for tensor in [f32(2, 3, 4), i32("n=2", "h=4", "w=5")]
    ),
    Case("R.nn.pad(a, [-1, 2, 1, -2])", f16(3, 5)),
    *(
        Case(f"R.nn.pixel_shuffle(a, {factor})", tensor, reference=partial(shuffle, factor=factor), forms=WRITTEN)
        for factor, tensor in [(2, f32("n=2", 8, 3, "w=2")), (3, i32(9, 2, 2))]
    ),
    Case("R.nn.batch_flatten(a)", f32("n=2", 3, "m=4")),
    Case("R.nn.batch_flatten(a)", i8(2, 3)),
]

MODES = ["half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"]
ROUNDINGS = ["round", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil", ""]
METHODS = ["nearest_neighbor", "linear", "cubic"]


def resize(rank, size, tensor, tolerance=None, **options):
    arguments = "".join(f", {name}={value!r}" for name, value in options.items())
    return Case(f"R.image.resize{rank}d(a, {size}{arguments})", tensor, tolerance=tolerance)


IMAGE = [
    *(
        resize(2, (9, 4), f32(1, 2, 5, 7), method=method, coordinate_transformation_mode=mode)
        for method, mode in itertools.product(["linear", "cubic"], MODES)
    ),
    *(
        # These sizes put many samples on a tie between two pixels.
        resize(
            2, (21, 6), f32(1, 1, 14, 20), method=METHODS[0], coordinate_transformation_mode=mode, rounding_method=how
        )
        for mode, how in itertools.product(MODES[:3], ROUNDINGS)
    ),
    *(
        resize(
            len(size),
            size,
            tensor,
            roi=roi,
            method=method,
            coordinate_transformation_mode="tf_crop_and_resize",
            extrapolation_value=7.0,
        )
        for method in METHODS
        for size, tensor, roi in [
            ((5, 6), f32(1, 2, 4, 5), (0.1, -0.27, 1.23, 0.8)),
            # The depth stays inside: TVM never extrapolates along it.
            ((3, 2, 4), f32(1, 1, 4, 3, 5), (0.1, 0.2, 0.3, 1.2, 0.65, 0.9)),
        ]
    ),
    resize(2, (1, 5), f32(1, 2, 4, 3), coordinate_transformation_mode="pytorch_half_pixel"),
    resize(2, (7, 9), f32(1, 2, 4, 5), method="cubic", cubic_alpha=-0.5, cubic_exclude=1),
    resize(2, "(h * 2, w + 3)", f32("n=2", "h=3", "w=4", 3), layout="NHWC"),
    resize(
        2, (6, 9), u8(1, 2, 3, 3), method=METHODS[0], coordinate_transformation_mode=MODES[2], rounding_method="floor"
    ),
    resize(2, 8, i32(1, 2, 4, 2)),
    resize(2, 5, f16(1, 2, 3, 4, 4), layout="NCHW4c"),
    resize(2, 5, f64(1, 2, 3, 4), tolerance=1e-5),
    Case(
        "R.image.resize2d(a, (1, 1), out_dtype='float32')",
        u8(2, 3, 2, 2),
        reference=lambda a: a.mean((2, 3), np.float32, keepdims=True),
        forms=WRITTEN,
    ),
    *(resize(3, (5, 2, 6), f32("n=2", 1, 3, 4, 4), method=method) for method in METHODS),
    resize(3, 4, f32(1, 2, 3, 5, 2), layout="NDHWC", coordinate_transformation_mode="align_corners"),
    *(
        Case(
            f"R.image.grid_sample(a, b, '{method}', padding_mode='{padding}', align_corners={aligned})",
            f32("n=2", 2, 4, 5),
            f32("n=2", 2, 5, 6, low=-reach, high=reach),
            # TVM is very slow to lower this pair.
            forms=WRITTEN if (method, padding) == ("bicubic", "reflection") else FORMS,
        )
        for method in ["bilinear", "nearest", "bicubic"]
        for padding, reach in [("zeros", 1.5), ("border", 1.5), ("reflection", 5)]
        for aligned in [False, True]
    ),
    *(
        Case(f"R.image.grid_sample(a, b, '{method}', 'NCDHW', '{padding}')", f32(1, 2, 3, 4, 5), f32(1, 3, 2, 3, 4))
        for method, padding in [("bilinear", "zeros"), ("nearest", "reflection")]
    ),
    Case("R.image.affine_grid(a, (3, 5))", f32("n=2", 2, 3)),
    Case("R.image.affine_grid(a, (1, 4), False)", f64(2, 2, 3)),
    Case("R.image.affine_grid(a, (2, 3, 4), False)", f32(2, 3, 4)),
]

CASES = CONVOLUTION + POOLING + IMAGE
