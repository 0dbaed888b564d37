"""A dense block written as assignments into one volume. It costs what Concat costs."""

import graphc as mx

GROWTH, LAYERS, DATA = 12, 8, (16, 3, 32, 32)


def layer(x: mx.sym.Symbol) -> mx.sym.Symbol:
    active = mx.sym.relu(mx.sym.BatchNorm(x, fix_gamma=False))
    return mx.sym.Convolution(active, kernel=(3, 3), pad=(1, 1), num_filter=GROWTH)


data = mx.sym.Variable("data")
volume = mx.sym.Variable("volume", shape=(16, 3 + GROWTH * LAYERS, 32, 32))
volume[:, 0:3] = data
joined = data
for filled in range(3, 3 + GROWTH * LAYERS, GROWTH):
    volume[:, filled : filled + GROWTH] = layer(volume[:, :filled])
    joined = mx.sym.Concat(joined, layer(joined))

print("The volume is an argument:", "volume" in volume.list_arguments())
for name, block in ("assignment", volume), ("Concat", joined):
    loss = mx.sym.MakeLoss(mx.sym.Pooling(block, pool_type="avg", global_pool=True))
    executor = loss.simple_bind(mx.cpu(), data=DATA)
    executor.forward(is_train=True)
    executor.backward()
    print(f"With {name}: {executor.memory_plan.total_bytes} bytes")
