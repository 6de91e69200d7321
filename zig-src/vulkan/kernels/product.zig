//! Launches the tiled product that serves matmul and convolution alike: see shaders/product.glsl.

const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const lowerings = @import("../lowering.zig");
const parameters = @import("../parameters.zig");
const reduce = @import("reduce.zig");
const tilings = @import("tiling.zig");
const Divisor = parameters.Divisor;
const Lowering = lowerings.Lowering;
const Pair = parameters.Pair;

pub const Operand = struct {
    form: enum { matrix, patches, taps } = .matrix,
    /// Its layout maps a batch entry to its first element.
    access: kernel.Access,
    along_k: bool,
    /// Elements from one line to the next, or for patches from one pixel to the next.
    pitch: u32,
    /// How many elements of a line are contiguous.
    run: u32,

    fn isAligned(operand: *const Operand, chunk: u32) bool {
        const layout = &operand.access.layout;
        var offsets = layout.start | operand.pitch | operand.run;
        for (layout.sizes[0..layout.rank], layout.strides[0..layout.rank]) |size, stride| offsets |= if (size > 1)
            @bitCast(stride)
        else
            0;
        return offsets % chunk == 0 and operand.access.region.slot != kernel.slots.feeds;
    }
};

/// Where the result of a batch entry, row and column stands among the kernel's positions.
pub const Placement = struct { start: u32 = 0, pitch: u32, batch_pitch: u32, image_pitch: u32 = 0 };

/// How patches map to pixels. Numbers that can be negative wrap.
pub const Geometry = extern struct {
    grid_w: Divisor = .{},
    grid_h: Divisor = .{},
    channels: Divisor = .{},
    taps_w: Divisor = .{},
    image: Pair = .{},
    stride: Pair = .{},
    dilation: Pair = .{},
    origin: Pair = .{},
    tap_pitch: Pair = .{},
    out_pixel_pitch: Pair = .{},
};

pub const Product = struct {
    shape: tilings.Shape,
    a: Operand,
    b: Operand,
    out: Placement,
    geometry: Geometry = .{},
    /// It gives every position of the kernel, so that partial sums can be laid out like them.
    whole: bool = true,
};

const Fields = extern struct {
    near_tiles: Divisor,
    far_tiles: Divisor,
    splits: Divisor,
    m: u32,
    n: u32,
    k: u32,
    split_size: u32,
    a_pitch: u32,
    b_pitch: u32,
    rows_are_near: u32,
    out_start: u32,
    out_pitch: u32,
    out_batch_pitch: u32,
    out_split_pitch: u32,
    out_image_pitch: u32,
    geometry: Geometry,
};

/// The tiling, and the side of the cooperative matrices that it is for, or 0.
fn choose(lowering: *const Lowering, product: Product) struct { tilings.Tiling, u32 } {
    const dtype = product.a.access.dtype;
    var request: tilings.Request = .{
        .shape = product.shape,
        .side = if (dtype == product.b.access.dtype) lowering.traits.matrixSide(dtype) else 0,
        .a_along_k = product.a.along_k,
        .b_along_k = product.b.along_k,
        .may_split = product.whole,
        .lean = product.a.form == .matrix and product.b.form == .matrix and product.a.isAligned(4) and product.b.isAligned(4),
    };
    if (tilings.choose(lowering.traits, request)) |tiling| return .{ tiling, request.side };
    request.side = 0;
    return .{ tilings.choose(lowering.traits, request).?, 0 };
}

/// An estimate of its time.
pub fn cycles(lowering: *const Lowering, product: Product) f64 {
    return choose(lowering, product)[0].cycles;
}

pub fn lower(lowering: *Lowering, product: Product, epilogue: kernel.Program) Error!void {
    const shape = product.shape;
    const tiling, const side = choose(lowering, product);
    if (tiling.splits == 1) return launch(lowering, &product, tiling, side, epilogue);
    const results = shape.batch * shape.m * shape.n;
    const partials = lowering.scratch(.f32, tiling.splits * results);
    try launch(lowering, &product, tiling, side, partials.writer());
    lowering.barrier();
    try reduce.lower(lowering, .sum, .{ .outer = 1, .size = tiling.splits, .inner = results }, partials.reader(), epilogue);
}

fn launch(lowering: *Lowering, product: *const Product, tiling: tilings.Tiling, side: u32, epilogue: kernel.Program) Error!void {
    const shape = product.shape;
    const tile = tiling.tile;
    const chunk: u32 = if (side == 0) 4 else 8;
    const row_tiles = lowerings.divCeil(shape.m, tile.m);
    const column_tiles = lowerings.divCeil(shape.n, tile.n);
    const rows_are_near = shape.m < shape.n;
    const is_f16 = product.a.access.dtype == .f16;
    const groups = tilings.groupCount(shape, tiling);
    try lowering.launch(.{
        .module = if (side == 0) .product_plain else if (is_f16) .product_cooperative_f16 else .product_cooperative_bf16,
        .threads = tiling.threads,
        .groups = groups,
        .cost = @as(u64, groups) * tile.m * tile.n * (tiling.split_size + 64) / @as(u64, if (side == 0) 1 else 4) * 2,
        .turns = @as(u64, tiling.split_size) * 5,
        .uses_subgroups = side > 0,
        .shared_quads = tiling.shared_quads,
        .accesses = &.{ product.a.access, product.b.access },
        .epilogue = epilogue,
        .lanes = if (shape.n % 4 == 0) 4 else 1,
    }, .{
        optionsOf(&product.a, chunk),
        optionsOf(&product.b, chunk),
        .{ tile.m, tile.n, tile.k, tile.part_m, tile.part_n },
        .{ tiling.drain_rows, tile.stages, side },
    }, Fields{
        .near_tiles = .of(if (rows_are_near) row_tiles else column_tiles),
        .far_tiles = .of(if (rows_are_near) column_tiles else row_tiles),
        .splits = .of(tiling.splits),
        .m = shape.m,
        .n = shape.n,
        .k = shape.k,
        .split_size = tiling.split_size,
        .a_pitch = product.a.pitch,
        .b_pitch = product.b.pitch,
        .rows_are_near = @intFromBool(rows_are_near),
        .out_start = product.out.start,
        .out_pitch = product.out.pitch,
        .out_batch_pitch = product.out.batch_pitch,
        .out_split_pitch = shape.batch * shape.m * shape.n,
        .out_image_pitch = product.out.image_pitch,
        .geometry = product.geometry,
    });
}

fn optionsOf(operand: *const Operand, chunk: u32) struct { u32, table.Dtype, bool, bool, u32 } {
    return .{
        @backingInt(operand.form),
        operand.access.dtype,
        operand.along_k,
        operand.isAligned(chunk),
        operand.access.layout.rank,
    };
}
