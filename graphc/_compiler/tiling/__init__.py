"""Runs a program in tiles, so that its large tensors never exist whole.

    for tile in range(count):            # a loop over samples, rows, slices or queries
        for group in body:               # each lags its producers by its halo
            compute the group's next rows from those that are there

This is loop skewing, or line buffering: no element is computed twice for the sake of a halo. A
barrier, such as a batch statistic, ends a loop. What a later loop needs is kept, or recomputed in
that loop. All choices are made on whole tensors, and the loops are then unrolled, so lowering, the
planner and the back ends see an ordinary program.

    expressions   what a tile of one fusion group computes and reads
    axes          the axis along which each group is split
    loops         which groups share a loop, and how far each lags
    ties          the values that must not be recomputed with other bits
    estimates     the memory and the work of those loops, at some count of tiles
    search        the cheapest choice that fits
    unrolling     that choice as a fused program
    buffers       where the tiles of one value lie while that is built
    obstacles     why a tensor stays whole, for errors
"""
