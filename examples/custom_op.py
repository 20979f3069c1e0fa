"""Adds an op, softsign(x) = x / (1 + |x|), with its own forward and backward kernels."""

import wgtensor as wg
from wgtensor.testing import gradcheck

forward_kernel = wg.kernel("fn per_thread(i: u32) { out_set(i, x_get(i) / (1.0 + abs(x_get(i)))); }", inputs=["x"])
backward_kernel = wg.kernel(
    """
    fn per_thread(i: u32) {
        let divisor = 1.0 + abs(x_get(i));
        out_set(i, gradient_get(i) / (divisor * divisor));
    }
    """,
    inputs=["x", "gradient"],
)


class Softsign(wg.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return forward_kernel(x)

    @staticmethod
    def backward(ctx, gradient):
        return backward_kernel(*ctx.saved_tensors, gradient)


x = wg.tensor([-3.0, 0.0, 1.0], requires_grad=True)
y = Softsign.apply(x)
y.sum().backward()
print("softsign:", y.numpy().round(4))
print("gradient:", x.grad.numpy().round(4))
print("gradcheck:", gradcheck(Softsign.apply, [x]))
