//! Launches the tiled product that serves matmul, convolution, experts and quantised weights: see shaders/product.glsl.

const std = @import("std");
const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const blocks = @import("blocks.zig");
const padding = @import("padding.zig");
const routing = @import("routing.zig");
const reduce = @import("reduce.zig");
const tilings = @import("tiling.zig");
const shaders = @import("../shaders.zig");
const shader = shaders.entries.product;
const Buffer = @import("../buffer.zig").Buffer;
const Launcher = @import("../launcher.zig").Launcher;
const divCeil = @import("../sizes.zig").divCeil;

pub const Operand = struct {
    form: shader.Form = .matrix,
    /// Its layout maps a batch entry to its first element.
    access: kernel.Access,
    along_k: bool,
    /// Elements from one line to the next, or for patches from one pixel to the next.
    pitch: u32,
    /// How many elements of a line are contiguous.
    run: u32,
    /// For the form `blocks`, whose elements are bytes.
    format: ?table.Format = null,

    /// Matrix units must be fed with it an element at a time.
    pub fn isRagged(operand: *const Operand) bool {
        return operand.form != .blocks and !operand.isAligned(4);
    }

    pub fn isAligned(operand: *const Operand, chunk: u32) bool {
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

pub const Geometry = shader.Geometry;

/// With `rows`, the second operand's batch entries are the experts. With `sums`, the result's are, and both operands'
/// lines are rows that have chosen one.
pub const Experts = struct { routed: shader.Routed, choices: routing.Choices };

pub const Product = struct {
    shape: tilings.Shape,
    a: Operand,
    b: Operand,
    out: Placement,
    geometry: Geometry = .{},
    /// It gives every position of the kernel, so that partial sums can be laid out like them.
    whole: bool = true,
    /// A word of scratch. If given, the product is worked out only when an earlier launch has raised it.
    alarm: ?kernel.Region = null,
    experts: ?Experts = null,
    /// If shaders/narrow.comp has made the first operand. Earlier launches make both, and `lower` waits for them.
    a_gains: ?kernel.Region = null,

    fn routed(product: *const Product) shader.Routed {
        return if (product.experts) |experts| experts.routed else .nothing;
    }
};

/// The tiling, and the side of the cooperative matrices that it is for, or 0.
fn choose(launcher: *const Launcher, product: Product) struct { tilings.Tiling, u32 } {
    const dtype = product.a.access.dtype;
    const b_dtype: table.Dtype = if (product.b.form == .blocks) .f16 else product.b.access.dtype;
    var request: tilings.Request = .{
        .shape = product.shape,
        .side = if (dtype == b_dtype) launcher.traits.matrixSide(dtype) else 0,
        .a_along_k = product.a.along_k,
        .b_along_k = product.b.along_k,
        .splitting = if (!product.whole) .never else if (product.alarm != null) .if_needed else .if_faster,
        .lean = product.a.form == .matrix and product.b.form == .matrix and
            product.a.isAligned(4) and product.b.isAligned(4) and product.routed() != .sums,
        .ragged = dtype != .f32 and (product.a.isRagged() or product.b.isRagged()),
        .is_f32 = dtype == .f32,
        .decodes = product.b.form == .blocks,
        .routed = product.routed(),
        .experts = if (product.experts) |experts| experts.choices.experts else 1,
    };
    const side = request.side;
    const on_matrices = if (side > 0) tilings.choose(launcher.traits, request) else null;
    if (on_matrices != null and dtype != .f32) return .{ on_matrices.?, side };
    request.side = 0;
    const plain = tilings.choose(launcher.traits, request).?;
    // The two estimates are each good to about a tenth, and the plain tier compiles sooner.
    if (on_matrices) |tiling| if (1.1 * tiling.cycles < plain.cycles) return .{ tiling, side };
    return .{ plain, 0 };
}

pub fn isCooperative(launcher: *const Launcher, product: Product) bool {
    return choose(launcher, product)[1] > 0;
}

/// An estimate of its time.
pub fn cycles(launcher: *const Launcher, product: Product) f64 {
    return choose(launcher, product)[0].cycles;
}

pub fn lower(launcher: *Launcher, given: Product, epilogue: kernel.Program) Error!void {
    var product = given;
    const shape = product.shape;
    if (product.experts == null and product.a.access.dtype != .f32 and isCooperative(launcher, product)) {
        const scratch_before = launcher.scratch_end;
        try padding.alignLines(launcher, &product.a, .{ .batch = shape.batch, .side = shape.m, .k = shape.k }, shape.n);
        try padding.alignLines(launcher, &product.b, .{ .batch = shape.batch, .side = shape.n, .k = shape.k }, shape.m);
        if (launcher.scratch_end > scratch_before) launcher.barrier();
    }
    const tiling, const side = choose(launcher, product);
    if (tiling.splits == 1) return launch(launcher, &product, tiling, side, epilogue);
    const results = shape.batch * shape.m * shape.n;
    const partials = launcher.scratch(.f32, tiling.splits * results);
    try launch(launcher, &product, tiling, side, partials.writer());
    try reduce.finishSplit(launcher, &partials, tiling.splits, epilogue);
}

/// A product that is seldom needed. Its launch is always recorded, but returns at once unless `alarm` is raised.
/// It leaves `parts` partial sums of its results in `sums`.
pub const Standby = struct {
    product: Product,
    alarm: kernel.Region,
    sums: Buffer,
    parts: u32,

    /// Takes its scratch.
    pub fn reserve(launcher: *Launcher, whole: Product) Standby {
        var product = whole;
        // Whole cache lines, so that the scratch after it stays aligned to them.
        product.alarm = launcher.scratch(.u8, 256).region();
        const parts = choose(launcher, product)[0].splits;
        const sums = launcher.scratch(.f32, parts * product.shape.batch * product.shape.m * product.shape.n);
        return .{ .product = product, .alarm = product.alarm.?, .sums = sums, .parts = parts };
    }

    pub fn lower(standby: *const Standby, launcher: *Launcher) Error!void {
        const tiling, const side = choose(launcher, standby.product);
        try launch(launcher, &standby.product, tiling, side, standby.sums.writer());
    }
};

fn launch(
    launcher: *Launcher,
    product: *const Product,
    tiling: tilings.Tiling,
    side: u32,
    epilogue: kernel.Program,
) Error!void {
    const shape = product.shape;
    const tile = tiling.tile;
    const chunk: u32 = if (side == 0 or product.a.access.dtype == .f32) 4 else 8;
    const routed = product.routed();
    const sorted: routing.Sorted = if (product.experts) |experts|
        try routing.sort(launcher, experts.choices, if (routed == .rows) tile.m else null)
    else
        .{};
    if (product.experts != null or product.a_gains != null) launcher.barrier();
    const row_tiles = if (routed == .rows) sorted.tiles else divCeil(shape.m, tile.m);
    const column_tiles = divCeil(shape.n, tile.n);
    const rows_are_near = shape.m < shape.n;
    const groups = row_tiles * column_tiles * shape.batch * tiling.splits;
    const lanes: u32 = if (shape.n % 4 == 0) 4 else 1;
    const drain_batch = drainBatch(launcher, epilogue, divCeil(tiling.drained, tiling.threads * lanes));
    try launcher.launch(.product, .{
        .tier = if (side == 0) .plain else .cooperative(product.a.access.dtype),
        .threads = tiling.threads,
        .groups = groups,
        .cost = @as(u64, groups) * tile.m * tile.n * (tiling.split_size + 64) / @as(u64, if (side == 0) 1 else 4) * 2,
        .turns = @as(u64, tiling.split_size) * 5,
        .stands_by = product.alarm != null,
        .uses_subgroups = side > 0,
        .shared_quads = tiling.shared_quads,
        .accesses = &.{ product.a.access, product.b.access },
        .epilogue = epilogue,
        .lanes = lanes,
        .reads_ahead = shaders.Common.reads_ahead,
    }, .{
        .a = constantsOf(&product.a, chunk, routed != .nothing),
        .b = constantsOf(&product.b, chunk, routed == .sums),
        .tile = .{ .m = tile.m, .n = tile.n, .k = tile.k },
        .part = .{ .m = tile.part_m, .n = tile.part_n },
        .drain_rows = tiling.drain_rows,
        .drain_batch = drain_batch,
        .whole_steps = routed != .sums and shape.k > 0 and shape.k % tile.k == 0 and side > 0,
        .stages = tile.stages,
        .side = side,
        .stands_by = product.alarm != null,
        .routed = routed,
        .a_has_gains = product.a_gains != null,
        .block = blocks.constantsOf(launcher.traits, product.b.format),
    }, .{
        .near_tiles = .of(if (rows_are_near) row_tiles else column_tiles),
        .far_tiles = .of(if (rows_are_near) column_tiles else row_tiles),
        .splits = .of(tiling.splits),
        .m = shape.m,
        .n = shape.n,
        .k = shape.k,
        .split_size = tiling.split_size,
        .a_pitch = product.a.pitch,
        .b_pitch = product.b.pitch,
        .rows_are_near = rows_are_near,
        .out_start = product.out.start,
        .out_pitch = product.out.pitch,
        .out_batch_pitch = product.out.batch_pitch,
        .out_split_pitch = shape.batch * shape.m * shape.n,
        .out_image_pitch = product.out.image_pitch,
        .geometry = product.geometry,
        .alarm = if (product.alarm) |alarm| .of(alarm) else .none,
        .a_gains = if (product.a_gains) |gains| .of(gains) else .none,
        .order = sorted.order,
        .spans = sorted.spans,
        .owners = sorted.owners,
        .repeats = .of(if (product.experts) |experts| experts.choices.repeats else 1),
    });
}

/// Of a thread's `calls` of the epilogue: all, or a power of two that divides them. Each in a batch is a copy to
/// compile, and holds registers for its loads.
fn drainBatch(launcher: *const Launcher, epilogue: kernel.Program, calls: u32) u32 {
    if (launcher.traits.software) return 1;
    const size = epilogue.instructions.len;
    const most: u32 = if (size <= 8 and epilogue.loads.len <= 2) 8 else if (size <= 48) 6 else 2;
    return if (calls <= most) calls else std.math.gcd(calls, std.math.floorPowerOfTwo(u32, most));
}

fn constantsOf(operand: *const Operand, chunk: u32, gathered: bool) shader.Operand {
    return .{
        .form = operand.form,
        .dtype = operand.access.dtype,
        .along_k = operand.along_k,
        .unit = if (operand.form == .blocks or operand.isRagged()) 1 else if (operand.isAligned(chunk)) chunk else 4,
        .batch_rank = operand.access.layout.rank,
        .gathered = gathered,
    };
}
