//! 3x3 convolution of stride 1 by Winograd's F(4x4, 3x3), with a quarter of the multiplications.
//!
//! shaders/winograd.comp does the transforms, and the sums over channels are 36 matrix products. The
//! images' gradient is the same with the kernel flipped; the kernel's swaps the roles of G and A.

const std = @import("std");
const kernel = @import("../../plan/kernel.zig");
const winograd = @import("../../plan/winograd.zig");
const Window = @import("../../graph/table.zig").Window;
const Error = @import("../../system/failure.zig").Error;
const lowerings = @import("../lowering.zig");
const parameters = @import("../parameters.zig");
const product = @import("product.zig");
const reduce = @import("reduce.zig");
const Address = parameters.Address;
const Buffer = lowerings.Buffer;
const Divisor = parameters.Divisor;
const Lowering = lowerings.Lowering;
const Pair = parameters.Pair;
const divCeil = lowerings.divCeil;
const pair = parameters.pair;

pub const Pass = enum { forward, input_grad, kernel_grad };

const cells = 36;
/// The cells of a kernel, or of one batch entry, take at most this many floats.
const most_cells = 1 << 25;
/// In cycles of a multiprocessor, as tiling.zig counts: to read or write a float, and to start a launch.
const float_cycles = 0.35;
const launch_cycles = 5000;

/// Rows padded to two quads.
const Matrix = [6][8]f32;

const Transforms = winograd.Transforms(4);
const image_matrix = padded(Transforms.input);
const kernel_matrix = padded(Transforms.filter);
const output_matrix = padded(Transforms.output);
const back_to_kernel = padded(winograd.transposed(Transforms.filter));
const back_to_output = padded(winograd.transposed(Transforms.output));

fn padded(comptime exact: anytype) Matrix {
    var matrix: Matrix = @splat(@splat(0));
    for (exact, 0..) |row, i| for (row, 0..) |entry, j| {
        matrix[i][j] = @floatCast(entry);
    };
    return matrix;
}

/// `[batch, height, width, channels]`, cut into `tiles_h` by `tiles_w` tiles.
const Images = struct {
    batch: u32,
    size: Pair,
    channels: u32,
    tiles_h: u32 = 1,
    tiles_w: u32 = 1,
    padding: Pair = .{},

    fn tiles(images: Images) u32 {
        return images.batch * images.tiles_h * images.tiles_w;
    }

    fn position(images: Images, entry: u32) u32 {
        return entry * images.size.vertical * images.size.horizontal * images.channels;
    }

    fn from(images: Images, entry: u32, region: kernel.Region) kernel.Region {
        const skipped = @as(u64, images.position(entry)) * 4;
        return .{ .slot = region.slot, .offset = region.offset + skipped, .bytes = region.bytes - skipped };
    }
};

/// The convolution that a pass amounts to.
const Problem = struct {
    pass: Pass,
    input: Images,
    output: Images,
    weights: Images,
    /// The batch goes in shares of about this many floats of cells: enough to fill the device, and little memory.
    share_cells: u64,

    fn of(lowering: *const Lowering, pass: Pass, window: Window) Problem {
        var input: Images = .{ .batch = window.batch, .size = pair(window.in_h, window.in_w), .channels = window.in_channels };
        var output: Images = .{
            .batch = window.batch,
            .size = pair(window.out_h, window.out_w),
            .channels = window.out_channels,
        };
        var padding = pair(window.pad_top, window.pad_left);
        if (pass == .input_grad) {
            std.mem.swap(Images, &input, &output);
            padding = pair(2 -% window.pad_top, 2 -% window.pad_left);
        }
        input.padding = padding;
        for ([_]*Images{ &input, &output }) |images| {
            images.tiles_h = divCeil(output.size.vertical, 4);
            images.tiles_w = divCeil(output.size.horizontal, 4);
        }
        return .{
            .pass = pass,
            .input = input,
            .output = output,
            .weights = .{ .batch = 1, .size = pair(3, 3), .channels = input.channels * output.channels },
            .share_cells = @as(u64, lowering.capacity()) * 256,
        };
    }

    fn cellsOfEntry(problem: Problem) u64 {
        return @as(
            u64,
            problem.input.tiles_h * problem.input.tiles_w,
        ) * (problem.input.channels + problem.output.channels) * cells;
    }

    fn shares(problem: Problem) u32 {
        return divCeil(problem.input.batch, @intCast(@max(1, problem.share_cells / problem.cellsOfEntry())));
    }

    /// The first batch entry of a share.
    fn start(problem: Problem, index: usize) u32 {
        return @intCast(problem.input.batch * index / problem.shares());
    }

    fn share(problem: Problem, index: usize) Problem {
        var part = problem;
        part.input.batch = problem.start(index + 1) - problem.start(index);
        part.output.batch = part.input.batch;
        return part;
    }

    /// Of the two operands' cells, in the order of `kernel.Conv`.
    fn cellProduct(problem: Problem, a: kernel.Region, b: kernel.Region) product.Product {
        const tiles = problem.input.tiles();
        const inputs = problem.input.channels;
        const outputs = problem.output.channels;
        const m, const k = if (problem.pass == .kernel_grad) .{ inputs, tiles } else .{ tiles, inputs };
        return .{
            .shape = .{ .batch = cells, .m = m, .n = outputs, .k = k },
            .a = matrices(a, tiles, inputs, problem.pass != .kernel_grad),
            .b = if (problem.pass == .input_grad) matrices(b, outputs, k, true) else matrices(b, k, outputs, false),
            .out = .{ .pitch = outputs, .batch_pitch = m * outputs },
        };
    }
};

fn matrices(region: kernel.Region, rows: u32, columns: u32, along_k: bool) product.Operand {
    const layout = lowerings.linear(0, cells, @intCast(rows * columns));
    return .{
        .access = .{ .region = region, .dtype = .f32, .layout = layout },
        .along_k = along_k,
        .pitch = columns,
        .run = columns,
    };
}

/// Whether it applies, and should beat the `direct` product.
pub fn pays(lowering: *const Lowering, pass: Pass, work: kernel.Conv, direct: product.Product) bool {
    const window = work.window;
    const plain = window.kernel_h == 3 and window.kernel_w == 3 and window.groups == 1 and
        window.stride_h | window.stride_w | window.dilation_h | window.dilation_w == 1;
    if (!plain or work.a.dtype != .f32 or work.b.dtype != .f32 or (window.in_channels | window.out_channels) % 4 != 0) {
        return false;
    }
    const problem: Problem = .of(lowering, pass, window);
    const kernel_cells = @as(u64, problem.weights.channels) * cells;
    if (problem.cellsOfEntry() > most_cells) return false;
    if (kernel_cells * (if (pass == .kernel_grad) problem.shares() else 1) > most_cells) return false;
    // Redoing a result directly is a loop over the inputs.
    if (lowering.traits.limits_loops and problem.input.channels > 1024) return false;
    // A transform reads or writes its cells, and about half as many floats on its other side.
    const floats = problem.cellsOfEntry() * window.batch + kernel_cells;
    const transforms = 1.5 * float_cycles * @as(f64, @floatFromInt(floats / lowering.traits.units));
    const share = 2 * launch_cycles + product.cycles(lowering, problem.share(0).cellProduct(work.a.region, work.b.region));
    return 1.1 * (transforms + share * problem.shares()) < product.cycles(lowering, direct);
}

pub fn lower(lowering: *Lowering, pass: Pass, work: kernel.Conv, epilogue: kernel.Program) Error!void {
    const problem: Problem = .of(lowering, pass, work.window);
    if (pass == .kernel_grad) return kernelGrad(lowering, problem, work, epilogue);
    var matrix = kernel_matrix;
    if (pass == .input_grad) for (&matrix) |*row| std.mem.reverse(f32, row[0..3]);
    const b = try toCells(lowering, matrix, 3, problem.weights, work.b.region);
    const tap = problem.weights.channels;
    const kept = lowering.scratch_end;
    for (0..problem.shares()) |index| {
        if (index > 0) lowering.barrier();
        lowering.scratch_end = kept;
        const part = problem.share(index);
        const images = part.input.from(problem.start(index), work.a.region);
        const a = try toCells(lowering, image_matrix, 6, part.input, images);
        lowering.barrier();
        const sums = lowering.scratch(.f32, cells * part.output.tiles() * part.output.channels);
        try product.lower(lowering, part.cellProduct(a.region(), b.region()), sums.writer());
        lowering.barrier();

        var fields: Fields = .of(back_to_output, part.output, sums.region());
        fields.first_position = part.output.position(problem.start(index));
        fields.images = .of(images);
        fields.weights = .of(work.b.region);
        fields.padding = part.input.padding;
        fields.input_size = part.input.size;
        fields.inputs = part.input.channels;
        fields.weight_pitches = if (pass == .forward)
            .{ 0, tap, part.output.channels, 1 }
        else
            .{ 8 * tap, 0 -% tap, 1, part.input.channels };
        try launch(lowering, 6, 4, fields, epilogue);
    }
}

fn kernelGrad(lowering: *Lowering, problem: Problem, work: kernel.Conv, epilogue: kernel.Program) Error!void {
    const count = cells * problem.weights.channels;
    var sums = lowering.scratch(.f32, count * problem.shares());
    const kept = lowering.scratch_end;
    for (0..problem.shares()) |index| {
        const part = problem.share(index);
        const a = try toCells(lowering, image_matrix, 6, part.input, part.input.from(problem.start(index), work.a.region));
        const b = try toCells(lowering, output_matrix, 4, part.output, part.output.from(problem.start(index), work.b.region));
        lowering.barrier();
        var own = sums;
        own.store.to.layout.start = @intCast(index * count);
        try product.lower(lowering, part.cellProduct(a.region(), b.region()), own.writer());
        lowering.barrier();
        lowering.scratch_end = kept;
    }
    if (problem.shares() > 1) {
        const total = lowering.scratch(.f32, count);
        try reduce.lower(lowering, .sum, .{
            .outer = 1,
            .size = problem.shares(),
            .inner = count,
        }, sums.reader(), total.writer());
        lowering.barrier();
        sums = total;
    }
    try launch(lowering, 6, 3, .of(back_to_kernel, problem.weights, sums.region()), epilogue);
}

fn toCells(lowering: *Lowering, matrix: Matrix, side: u32, images: Images, source: kernel.Region) Error!Buffer {
    const buffer = lowering.scratch(.f32, cells * images.tiles() * images.channels);
    try launch(lowering, side, 6, .of(matrix, images, source), buffer.writer());
    return buffer;
}

const Fields = extern struct {
    channel_quads: Divisor,
    tiles_w: Divisor,
    tiles_h: Divisor,
    source: Address,
    images: Address = .none,
    weights: Address = .none,
    size: Pair,
    padding: Pair,
    input_size: Pair = .{},
    inputs: u32 = 0,
    /// Where the first tap is, then the pitches of taps, inputs and outputs.
    weight_pitches: [4]u32 = @splat(0),
    items: u32 = 0,
    tiles: u32,
    first_position: u32 = 0,
    matrix: Matrix align(16),

    fn of(matrix: Matrix, images: Images, source: kernel.Region) Fields {
        return .{
            .channel_quads = .of(images.channels / 4),
            .tiles_w = .of(images.tiles_w),
            .tiles_h = .of(images.tiles_h),
            .source = .of(source),
            .size = images.size,
            .padding = images.padding,
            .tiles = images.tiles(),
            .matrix = matrix,
        };
    }
};

fn launch(lowering: *Lowering, from: u32, to: u32, given: Fields, epilogue: kernel.Program) Error!void {
    var fields = given;
    fields.items = fields.tiles * to * fields.channel_quads.value;
    try lowering.launch(.{
        .module = .winograd,
        .threads = lowering.threads(),
        .groups = divCeil(fields.items, lowering.threads()),
        .cost = lowerings.elementCost(@as(u64, fields.items) * 4 * 6),
        .epilogue = epilogue,
        .lanes = 4,
    }, .{ from, to, fields.inputs > 0 }, fields);
}
