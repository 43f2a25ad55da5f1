"""The programs of regret.py, one to a function. regret_cases.py gives their sizes and references."""

from tvm.script import ir as I
from tvm.script import relax as R
from tvm.script import tir as T

WINDOW = 16


@I.ir_module
class Module:
    @R.function
    def gated_unit(a: R.Tensor(("n",), "float32"), b: R.Tensor(("n",), "float32")):
        return R.tanh(a) * R.sigmoid(b)

    @R.function
    def row_norms(x: R.Tensor(("n", "m"), "float32")):
        return R.sqrt(R.sum(x * x, axis=[1]))

    @R.function
    def matmul(a: R.Tensor(("n", "k"), "float32"), b: R.Tensor(("k", "m"), "float32")):
        return R.matmul(a, b)

    @R.function
    def mlp(
        x: R.Tensor(("n", "d"), "float32"), up: R.Tensor(("d", "h"), "float32"), down: R.Tensor(("h", "d"), "float32")
    ):
        return x + R.matmul(R.nn.relu(R.matmul(x, up)), down)

    @T.prim_func(private=True)
    def window_products(src_handle: T.handle, other_handle: T.handle, out_handle: T.handle):
        batch, length, hidden = T.int64(), T.int64(), T.int64()
        src = T.match_buffer(src_handle, (batch, length, hidden), "float32")
        other = T.match_buffer(other_handle, (batch, hidden, length), "float32")
        out = T.match_buffer(out_handle, (batch, length, 2 * WINDOW + 1), "float32")
        for i0, i1, i2, i3 in T.grid(batch, length, 2 * WINDOW + 1, hidden):
            with T.block("out"):
                b, s, w, h = T.axis.remap("SSSR", [i0, i1, i2, i3])
                with T.init():
                    out[b, s, w] = T.float32(0)
                out[b, s, w] = out[b, s, w] + src[b, s, h] * T.if_then_else(
                    s + w >= WINDOW and s + w < length + WINDOW, other[b, h, s + w - WINDOW], T.float32(0)
                )

    @R.function
    def windowed(src: R.Tensor(("b", "n", "d"), "float32"), other: R.Tensor(("b", "d", "n"), "float32")):
        b, n = T.int64(), T.int64()
        return R.call_tir(Module.window_products, (src, other), R.Tensor((b, n, 2 * WINDOW + 1), "float32"))

    @T.prim_func(private=True)
    def relax_grid(u_handle: T.handle, f_handle: T.handle, out_handle: T.handle):
        n, m = T.int64(), T.int64()
        u = T.match_buffer(u_handle, (n, m), "float32")
        f = T.match_buffer(f_handle, (n, m), "float32")
        out = T.match_buffer(out_handle, (n, m), "float32")
        for i, j in T.grid(n, m):
            above = T.if_then_else(i > 0, u[i - 1, j], T.float32(0))
            below = T.if_then_else(i < n - 1, u[i + 1, j], T.float32(0))
            left = T.if_then_else(j > 0, u[i, j - 1], T.float32(0))
            right = T.if_then_else(j < m - 1, u[i, j + 1], T.float32(0))
            out[i, j] = (f[i, j] + above + below + left + right) * T.float32(0.125)

    @R.function(private=True)
    def jacobi_turns(u: R.Tensor(("n", "m"), "float32"), f: R.Tensor(("n", "m"), "float32")) -> R.Tensor(
        ("n", "m"), "float32"
    ):
        n, m = T.int64(), T.int64()
        better = R.call_tir(Module.relax_grid, (u, f), R.Tensor((n, m), "float32"))
        if R.less(R.max(R.abs(better - u)), R.const(1e-4, "float32")):
            result = better
        else:
            result = Module.jacobi_turns(better, f)
        return result

    @R.function
    def jacobi(f: R.Tensor(("n", "m"), "float32")):
        return Module.jacobi_turns(f, f)

    @R.function(private=True)
    def newton_turns(
        left: R.Tensor((), "int64"), x: R.Tensor(("n",), "float32"), mean: R.Tensor(("n",), "float32")
    ) -> R.Tensor(("n",), "float32"):
        if R.equal(left, R.const(0, "int64")):
            result = x
        else:
            error = x - R.const(0.5, "float32") * R.sin(x) - mean
            slope = R.const(1, "float32") - R.const(0.5, "float32") * R.cos(x)
            result = Module.newton_turns(left - R.const(1, "int64"), x - error / slope, mean)
        return result

    @R.function
    def newton(mean: R.Tensor(("n",), "float32")):
        return Module.newton_turns(R.const(8, "int64"), mean, mean)

    @R.function
    def attention(
        q: R.Tensor(("b", "n", "d"), "float32"),
        k: R.Tensor(("b", "n", "d"), "float32"),
        v: R.Tensor(("b", "n", "d"), "float32"),
    ):
        return R.matmul(R.nn.softmax(R.matmul(q, R.permute_dims(k, [0, 2, 1]))), v)

    @R.function
    def convolution(x: R.Tensor(("b", "c", "n", "m"), "float32"), weights: R.Tensor(("c", "c", 3, 3), "float32")):
        return R.nn.relu(R.nn.conv2d(x, weights, padding=[1, 1]))

    @R.function
    def fourier_features(x: R.Tensor(("n", "d"), "float32"), waves: R.Tensor(("d", "h"), "float32")):
        return R.mean(R.cos(R.matmul(x, waves)), axis=[1])

    @R.function
    def nearest_centres(x: R.Tensor(("n", "d"), "float32"), centres: R.Tensor(("h", "d"), "float32")):
        offsets = R.expand_dims(x, axis=[1]) - centres
        return R.sqrt(R.min(R.sum(offsets * offsets, axis=[2]), axis=[1]))

    @T.prim_func(private=True)
    def smooth(level: T.Buffer((16384,), "float32"), gain: T.Buffer((16384,), "float32")):
        gain[0] = level[0]
        for t in range(1, 16384):
            gain[t] = T.min(T.float32(0.5) * gain[t - 1] + T.float32(0.5) * level[t], T.float32(0.8))

    @R.function
    def mixed_devices(signal: R.Tensor((16384, 8192), "float32")):
        gain = R.call_tir(Module.smooth, (R.mean(R.abs(signal), axis=[1]),), R.Tensor((16384,), "float32"))
        return signal / R.expand_dims(gain, axis=[1])

    @R.function
    def gather_then_multiply(
        table: R.Tensor((262144, 1024), "float32"),
        rows: R.Tensor((4096,), "int64"),
        weights: R.Tensor((1024, 1024), "float32"),
    ):
        first = R.tanh(R.matmul(R.take(table, rows, axis=0), weights))
        second = R.tanh(R.matmul(first, weights))
        third = R.tanh(R.matmul(second, weights))
        return R.matmul(third, weights)
