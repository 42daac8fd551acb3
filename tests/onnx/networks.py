"""Vision networks of the usual families, with random weights, as an exporter would write them."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class Network:
    def __init__(self):
        self.nodes, self.weights, self.rng = [], [], np.random.default_rng(0)

    def op(self, kind, *inputs, results=1, **attributes):
        names = [f"{kind}{len(self.nodes)}_{at}" for at in range(results)]
        inputs = [x if isinstance(x, str) else self.weight(np.asarray(x)) for x in inputs]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names if results > 1 else names[0]

    def weight(self, array):
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def random(self, *shape):
        return self.rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))

    def conv(self, x, depth, filters, size=1, stride=1, group=1):
        w, bias = self.random(filters, depth // group, size, size), self.random(filters) / 10
        how = {"pads": [size // 2] * 4, "strides": [stride] * 2, "group": group}
        return self.op("Conv", x, w, bias, **how)

    def norm(self, x, channels):
        return self.op("BatchNormalization", x, *self.rng.uniform(0.7, 1.3, (4, channels)))

    def silu(self, x):
        return self.op("Mul", x, self.op("Sigmoid", x))

    def double(self, x, mode):
        return self.op("Resize", x, "", [1.0, 1, 2, 2], mode=mode)

    def model(self, y):
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["N", 3, "H", "W"])
        result = helper.make_tensor_value_info(y, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "network", [image], [result], self.weights)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


#: Expansion, channels, repeats, stride, window.
STAGES = [
    (1, 16, 1, 1, 3), (6, 24, 2, 2, 3), (6, 40, 2, 2, 5), (6, 80, 3, 2, 3),
    (6, 112, 3, 1, 5), (6, 192, 4, 2, 5), (6, 320, 1, 1, 3),
]  # fmt: skip


def mobilenet(stages=STAGES, efficient=False):
    """Inverted residuals. `efficient` adds EfficientNet's SiLU, wide windows and excitation."""
    net = Network()

    def layer(x, depth, filters, *how):
        x = net.norm(net.conv(x, depth, filters, *how), filters)
        return net.silu(x) if efficient else net.op("Clip", x, 0.0, 6.0)

    x, depth = layer("image", 3, 32, 3, 2), 32
    for expansion, filters, repeats, first_stride, size in stages:
        for stride in [first_stride] + [1] * (repeats - 1):
            wide = depth * expansion
            y = layer(x, depth, wide) if expansion > 1 else x
            y = layer(y, wide, wide, size if efficient else 3, stride, wide)
            if efficient:
                squeezed = net.silu(net.conv(net.op("GlobalAveragePool", y), wide, depth // 4))
                y = net.op("Mul", y, net.op("Sigmoid", net.conv(squeezed, depth // 4, wide)))
            y = net.norm(net.conv(y, wide, filters), filters)
            x, depth = net.op("Add", x, y) if (stride, depth) == (1, filters) else y, filters
    x = net.op("Flatten", net.op("GlobalAveragePool", layer(x, depth, 4 * depth)))
    return net.model(net.op("Gemm", x, net.random(1000, 4 * depth), transB=1))


def unet(widths=(32, 64, 128, 256)):
    """It goes up by transposed convolutions and bilinear resizing in turn."""
    net = Network()

    def twice(x, depth, filters):
        for channels in (depth, filters):
            x = net.op("Relu", net.norm(net.conv(x, channels, filters, 3), filters))
        return x

    x, skips = twice("image", 3, widths[0]), []
    for width in widths[:-1]:
        skips.append((x, width))
        x = twice(net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), width, 2 * width)
    for level, (skip, width) in enumerate(reversed(skips)):
        if level % 2:
            x = net.conv(net.double(x, "linear"), 2 * width, width)
        else:
            x = net.op("ConvTranspose", x, net.random(2 * width, width, 2, 2), strides=[2, 2])
        x = twice(net.op("Concat", skip, x, axis=1), 2 * width, width)
    return net.model(net.op("Softmax", net.conv(x, widths[0], 4), axis=1))


def yolo(widths=(32, 64, 128, 256)):
    """Split-and-join blocks, a pooling pyramid, a top-down path and a head for each scale."""
    net = Network()

    def layer(x, *how):
        return net.silu(net.conv(x, *how))

    def block(x, depth, filters):
        half = filters // 2
        a, b = net.op("Split", layer(x, depth, filters), [half, half], results=2, axis=1)
        c = net.op("Add", b, layer(layer(b, half, half, 3), half, half, 3))
        return layer(net.op("Concat", a, b, c, axis=1), 3 * half, filters)

    def head(x, depth):
        x = net.conv(layer(layer(x, depth, 64, 3), 64, 64, 3), 64, 84)
        return net.op("Reshape", x, [0, 84, -1])

    x, levels = layer("image", 3, widths[0] // 2, 3, 2), []
    for width in widths:
        x = block(layer(x, width // 2, width, 3, 2), width, width)
        levels.append((x, width))
    pyramid = [layer(x, width, width // 2)]
    for _ in range(3):
        pyramid.append(net.op("MaxPool", pyramid[-1], kernel_shape=[5, 5], pads=[2] * 4))
    x = layer(net.op("Concat", *pyramid, axis=1), 2 * width, width)
    heads = [head(x, width)]
    for skip, width in levels[-2:-4:-1]:
        x = block(net.op("Concat", net.double(x, "nearest"), skip, axis=1), 3 * width, width)
        heads.append(head(x, width))
    boxes, scores = net.op("Split", net.op("Concat", *heads, axis=2), [4, 80], results=2, axis=1)
    return net.model(net.op("Concat", boxes, net.op("Sigmoid", scores), axis=1))
