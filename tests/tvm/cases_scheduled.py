"""Kernels that TVM has scheduled for a GPU: bound to threads, with shared memory and reductions across threads."""

from functools import partial

from case import DLIGHT_FORMS, SCHEDULED_FORMS, Case, f16, f32, i32

Scheduled = partial(Case, forms=SCHEDULED_FORMS)
# This TVM's DefaultGPUSchedule fails on a kernel that allocates buffers.
Dlight = partial(Case, forms=DLIGHT_FORMS)
# This TVM's own passes fail on the way to the last form of these.
Matmul = partial(Case, forms=tuple(form for form in SCHEDULED_FORMS if form != "synchronised"), name="scheduled_matmul")

CASES = [
    Matmul("R.matmul(a, b)", f32(37, 20), f32(20, 70)),
    Matmul("R.nn.relu(R.add(R.matmul(a, b), c))", f32(1, "n=9", 32), f32(32, 64), f32(64)),
    Matmul("R.linear(a, b, out_dtype='float32')", f16(2, 16, 32), f16(24, 32), tolerance=1e-4),
    Scheduled("R.linear(a, b)", f32(1, 256), f32(64, 256), name="scheduled_gemv"),
    Scheduled("R.matmul(a, b)", f32(1, 128), f32(128, 96), name="scheduled_gemv"),
    Scheduled("R.matmul(a, R.permute_dims(b, [0, 2, 1]))", f32(2, 1, 64), f32(2, "n=19", 64), name="scheduled_gemv"),
    Scheduled("R.sum(a, axis=-1)", f32(5, 300), name="scheduled_reduction"),
    Scheduled("R.max(a, axis=0)", i32(70, 33), name="scheduled_reduction"),
    Scheduled("R.sum(a)", f32("n=1500"), tolerance=1e-4, name="scheduled_reduction"),
    Dlight("R.mean(a, axis=[1, 2], keepdims=True)", f32(3, 7, 9), name="scheduled_reduction"),
    Dlight("R.argmax(a, axis=1)", f32(4, 50), name="scheduled_reduction"),
    Dlight("R.nn.softmax(a)", f32(3, 300), name="scheduled_softmax"),
    Dlight("R.nn.log_softmax(a)", f32(2, "n=3", "m=41"), name="scheduled_softmax"),
    Dlight("R.nn.layer_norm(a, b, c, axes=[-1])", f32(2, 3, 96), f32(96), f32(96), name="scheduled_norm"),
    Dlight("R.nn.rms_norm(a, b, axes=[-1])", f32(1, "n=3", 128), f32(128), name="scheduled_norm"),
    Dlight("R.nn.group_norm(a, b, c, 2, 1, [2])", f32(2, 4, 9), f32(4), f32(4), name="scheduled_norm"),
    Scheduled("R.permute_dims(a)", f32(37, 70), name="scheduled_transpose"),
    Scheduled("R.exp(R.permute_dims(a, [0, 2, 1]))", f32(2, 32, 16), name="scheduled_transpose"),
    Scheduled("R.add(R.exp(a), b)", f32(3, 500), f32(500), name="scheduled_fallback"),
    Scheduled("R.concat([a, R.negative(a)], axis=1)", i32("n=5", 7), name="scheduled_fallback"),
    Dlight("R.nn.conv2d(a, b, padding=1)", f32(1, 3, 8, 8), f32(4, 3, 3, 3), name="scheduled_fallback"),
    Scheduled("R.nn.max_pool2d(a, 2, 2)", f32(1, 3, 8, 8), name="scheduled_fallback"),
]
