"""Operators written as MXNet's users write them."""

import numpy as np

import graphc as mx


class ProductAndSum(mx.operator.CustomOp):
    def __init__(self, factor):
        self.factor = factor

    def forward(self, is_train, req, in_data, out_data, aux):
        self.left, self.right = in_data
        self.assign(out_data[0], req[0], self.left * self.right * self.factor)
        self.assign(out_data[1], req[1], (self.left + self.right).asnumpy().sum(1))

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        product, spread = out_grad[0] * self.factor, out_grad[1].expand_dims(1)
        self.assign(in_grad[0], req[0], product * self.right + spread)
        self.assign(in_grad[1], req[1], product * self.left + spread)


@mx.operator.register("product_and_sum")
class ProductAndSumProp(mx.operator.CustomOpProp):
    def __init__(self, factor):
        super().__init__()
        self.factor = float(factor)

    def list_arguments(self):
        return ["left", "right"]

    def list_outputs(self):
        return ["product", "sum"]

    def infer_shape(self, in_shape):
        shape = in_shape[0]
        return [shape, shape], [shape, [shape[0], *shape[2:]]], []

    def create_operator(self, ctx, in_shapes, in_dtypes):
        return ProductAndSum(self.factor)


class Softmax(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], mx.nd.softmax(in_data[0]))
        aux[0][:] += is_train

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        gradient = out_data[0].asnumpy()
        gradient[np.arange(len(gradient)), in_data[1].asnumpy().astype(int)] -= 1
        self.assign(in_grad[0], req[0], mx.nd.array(gradient))


@mx.operator.register("softmax_loss")
class SoftmaxProp(mx.operator.CustomOpProp):
    """Its state counts its training passes."""

    def __init__(self):
        super().__init__(need_top_grad=False)

    def list_arguments(self):
        return ["data", "label"]

    def list_auxiliary_states(self):
        return ["bias"]

    def infer_shape(self, in_shape):
        return [in_shape[0], in_shape[0][:1]], [in_shape[0]], [[1]]

    def create_operator(self, ctx, in_shapes, in_dtypes):
        return Softmax()
