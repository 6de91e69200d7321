//! 3x3 convolution of stride 1 by Winograd's F(4x4, 3x3), with a quarter of the multiplications.
//!
//! shaders/winograd.comp does the transforms, and the sums over channels are 36 matrix products. The
//! images' gradient is the same with the kernel flipped; the kernel's swaps the roles of G and A.

const std = @import("std");
const kernel = @import("../../plan/kernel.zig");
const winograd = @import("../../plan/winograd.zig");
const Window = @import("../../graph/table.zig").Window;
const Error = @import("../../system/failure.zig").Error;
const product = @import("product.zig");
const reduce = @import("reduce.zig");
const shader = @import("../shaders.zig").entries.winograd;
const Address = @import("../uniform.zig").Address;
const Buffer = @import("../buffer.zig").Buffer;
const Launcher = @import("../launcher.zig").Launcher;
const Pair = @import("../uniform.zig").Pair;
const divCeil = @import("../sizes.zig").divCeil;
const elementCost = @import("../sizes.zig").elementCost;
const linear = @import("../buffer.zig").linear;
const pair = @import("../uniform.zig").pair;

pub const Pass = enum { forward, input_grad, kernel_grad };

const cells = 36;
/// The cells of a kernel, or of one batch entry, take at most this many floats.
const most_cells = 1 << 25;
/// In cycles of a multiprocessor, as tiling.zig counts: to read or write a float, and to start a launch.
const float_cycles = 0.35;
const launch_cycles = 5000;

const Matrix = shader.Matrix;

const Transforms = winograd.Transforms(4);
const image_matrix = padded(Transforms.input);
const kernel_matrix = padded(Transforms.filter);
const output_matrix = padded(Transforms.output);
const back_to_kernel = padded(winograd.transposed(Transforms.filter));
const back_to_output = padded(winograd.transposed(Transforms.output));

fn padded(comptime exact: anytype) Matrix {
    var matrix: Matrix = @splat(@splat(0));
    for (exact, 0..) |row, i| for (row, 0..) |entry, j| {
        matrix[2 * i + j / 4][j % 4] = @floatCast(entry);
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

    fn of(launcher: *const Launcher, pass: Pass, window: Window) Problem {
        var input: Images = .{
            .batch = window.batch,
            .size = pair(window.in_h, window.in_w),
            .channels = window.in_channels,
        };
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
            .share_cells = @as(u64, launcher.capacity()) * 256,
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
    const layout = linear(0, cells, @intCast(rows * columns));
    return .{
        .access = .{ .region = region, .dtype = .f32, .layout = layout },
        .along_k = along_k,
        .pitch = columns,
        .run = columns,
    };
}

/// Whether it applies, and should beat the `direct` product.
pub fn pays(launcher: *const Launcher, pass: Pass, work: kernel.Conv, direct: product.Product) bool {
    const window = work.window;
    const plain = window.kernel_h == 3 and window.kernel_w == 3 and window.groups == 1 and
        window.stride_h | window.stride_w | window.dilation_h | window.dilation_w == 1;
    if (!plain or work.a.dtype != .f32 or work.b.dtype != .f32 or (window.in_channels | window.out_channels) % 4 != 0) {
        return false;
    }
    const problem: Problem = .of(launcher, pass, window);
    const kernel_cells = @as(u64, problem.weights.channels) * cells;
    if (problem.cellsOfEntry() > most_cells) return false;
    if (kernel_cells * (if (pass == .kernel_grad) problem.shares() else 1) > most_cells) return false;
    // Redoing a result directly is a loop over the inputs.
    if (launcher.traits.limits_loops and problem.input.channels > 1024) return false;
    // A transform reads or writes its cells, and about half as many floats on its other side.
    const floats = problem.cellsOfEntry() * window.batch + kernel_cells;
    const transforms = 1.5 * float_cycles * @as(f64, @floatFromInt(floats / launcher.traits.units));
    const first_share = problem.share(0).cellProduct(work.a.region, work.b.region);
    const share = 2 * launch_cycles + product.cycles(launcher, first_share);
    return 1.1 * (transforms + share * problem.shares()) < product.cycles(launcher, direct);
}

pub fn lower(
    launcher: *Launcher,
    pass: Pass,
    work: kernel.Conv,
    direct: product.Product,
    epilogue: kernel.Program,
) Error!void {
    const problem: Problem = .of(launcher, pass, work.window);
    if (pass == .kernel_grad) return kernelGrad(launcher, problem, work, direct, epilogue);
    var matrix = kernel_matrix;
    if (pass == .input_grad) for (0..6) |row| std.mem.reverse(f32, matrix[2 * row][0..3]);
    const b = try toCells(launcher, matrix, 3, problem.weights, work.b.region, .none);
    const tap = problem.weights.channels;
    const kept = launcher.scratch_end;
    for (0..problem.shares()) |index| {
        if (index > 0) launcher.barrier();
        launcher.scratch_end = kept;
        const part = problem.share(index);
        const images = part.input.from(problem.start(index), work.a.region);
        const a = try toCells(launcher, image_matrix, 6, part.input, images, .none);
        launcher.barrier();
        const sums = launcher.scratch(.f32, cells * part.output.tiles() * part.output.channels);
        try product.lower(launcher, part.cellProduct(a.region(), b.region()), sums.writer());
        launcher.barrier();

        const forward = pass == .forward;
        try launch(launcher, .{
            .matrix = back_to_output,
            .from = 6,
            .to = 4,
            .images = part.output,
            .source = sums.region(),
            .first_position = part.output.position(problem.start(index)),
            .guard = .{ .convolve = .{
                .images = .of(images),
                .weights = .of(work.b.region),
                .size = part.input.size,
                .padding = part.input.padding,
                .inputs = part.input.channels,
                .first_tap = if (forward) 0 else 8 * tap,
                .tap_pitch = if (forward) tap else 0 -% tap,
                .input_pitch = if (forward) part.output.channels else 1,
                .output_pitch = if (forward) 1 else part.input.channels,
            } },
        }, epilogue);
    }
}

/// A result that is not finite cannot be redone by its own thread, as a sum over the whole batch would take too long.
/// So the `direct` product stands by, beside the last product of cells, in case a transform meets such a cell.
fn kernelGrad(
    launcher: *Launcher,
    problem: Problem,
    work: kernel.Conv,
    direct: product.Product,
    epilogue: kernel.Program,
) Error!void {
    const standby: product.Standby = .reserve(launcher, direct);
    const watch: Guard = .{ .watch = standby.alarm };
    const count = cells * problem.weights.channels;
    var sums = launcher.scratch(.f32, count * problem.shares());
    const kept = launcher.scratch_end;
    for (0..problem.shares()) |index| {
        const part = problem.share(index);
        const entry = problem.start(index);
        const a = try toCells(launcher, image_matrix, 6, part.input, part.input.from(entry, work.a.region), watch);
        const b = try toCells(launcher, output_matrix, 4, part.output, part.output.from(entry, work.b.region), watch);
        launcher.barrier();
        if (index + 1 == problem.shares()) try standby.lower(launcher);
        var own = sums;
        own.store.to.layout.start = @intCast(index * count);
        try product.lower(launcher, part.cellProduct(a.region(), b.region()), own.writer());
        launcher.barrier();
        launcher.scratch_end = kept;
    }
    if (problem.shares() > 1) {
        const total = launcher.scratch(.f32, count);
        try reduce.lower(launcher, .sum, .{
            .outer = 1,
            .size = problem.shares(),
            .inner = count,
        }, sums.reader(), total.writer());
        launcher.barrier();
        sums = total;
    }
    try launch(launcher, .{
        .matrix = back_to_kernel,
        .from = 6,
        .to = 3,
        .images = problem.weights,
        .source = sums.region(),
        .guard = .{ .take_direct_sums = &standby },
    }, epilogue);
}

fn toCells(
    launcher: *Launcher,
    matrix: Matrix,
    side: u32,
    images: Images,
    source: kernel.Region,
    guard: Guard,
) Error!Buffer {
    const buffer = launcher.scratch(.f32, cells * images.tiles() * images.channels);
    try launch(launcher, .{
        .matrix = matrix,
        .from = side,
        .to = 6,
        .images = images,
        .source = source,
        .guard = guard,
    }, buffer.writer());
    return buffer;
}

const no_direct = std.mem.zeroInit(shader.Direct, .{ .images = Address.none, .weights = Address.none });

const Guard = union(shader.Guard) {
    none,
    convolve: shader.Direct,
    watch: kernel.Region,
    take_direct_sums: *const product.Standby,
};

/// One launch: `matrix`, which is `to` by `from`, applied to both sides of each tile.
const Transform = struct {
    matrix: Matrix,
    from: u32,
    to: u32,
    /// The side that is not cells.
    images: Images,
    source: kernel.Region,
    first_position: u32 = 0,
    guard: Guard,
};

fn launch(launcher: *Launcher, transform: Transform, epilogue: kernel.Program) Error!void {
    const images = transform.images;
    const guard = transform.guard;
    const standby = if (guard == .take_direct_sums) guard.take_direct_sums else null;
    const items = images.tiles() * transform.to * (images.channels / 4);
    try launcher.launch(.winograd, .{
        .threads = launcher.threads(),
        .groups = divCeil(items, launcher.threads()),
        .cost = elementCost(@as(u64, items) * 4 * 6),
        .turns = if (standby) |taken| 3 * taken.parts else 0,
        .epilogue = epilogue,
        .lanes = 4,
    }, .{ .from = transform.from, .to = transform.to, .guard = guard }, .{
        .channel_quads = .of(images.channels / 4),
        .tiles_w = .of(images.tiles_w),
        .tiles_h = .of(images.tiles_h),
        .source = .of(transform.source),
        .size = images.size,
        .padding = images.padding,
        .items = items,
        .tiles = images.tiles(),
        .first_position = transform.first_position,
        .direct = if (guard == .convolve) guard.convolve else no_direct,
        .alarm = switch (guard) {
            .none, .convolve => .none,
            .watch => |alarm| .of(alarm),
            .take_direct_sums => |taken| .of(taken.alarm),
        },
        .direct_sums = if (standby) |taken| .of(taken.sums.region()) else .none,
        .direct_parts = if (standby) |taken| taken.parts else 0,
        .matrix = transform.matrix,
    });
}
