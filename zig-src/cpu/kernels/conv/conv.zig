//! Convolution and its two gradients, as products with the matrix of patches P and the kernel W:
//! the output is P W, the kernel's gradient is P^T G, and the images' gradient is G W^T scattered back.

const kernel = @import("../../../plan/kernel.zig");
const Window = @import("../../../graph/table.zig").Window;
const Level = @import("../../isa.zig").Level;
const Engine = @import("../gemm/engine.zig").Engine;
const matmul = @import("../gemm/matmul.zig");
const Shape = @import("../gemm/packing.zig").Shape;
const products = @import("../gemm/product.zig");
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");
const Band = @import("bands.zig").Band;
const Bands = @import("bands.zig").Bands;
const channelwise = @import("channelwise.zig");
const patches = @import("patches.zig");
const winograd = @import("winograd.zig");
const winograd_kernel_grad = @import("winograd_kernel_grad.zig");
const Product = products.Product;
const columnGroups = matmul.columnGroups;
const transposed = matmul.transposed;

pub const Pass = enum { forward, input_grad, kernel_grad };

/// Output pixels to a band: enough to pay for packing the kernel again.
const min_band_pixels = 192;
/// Beyond this many bands, they grow instead, while they fit the L2 cache. Fewer outputs are then computed twice.
const ample_bands = 32;
const cached_band_floats = 64 << 10;

fn bandsOf(window: Window) Bands {
    const area = @as(usize, window.out_h) * window.out_w;
    const fitting = cached_band_floats / window.in_channels / window.stride_h / window.stride_w;
    return .of(window, @max(min_band_pixels, @min(area * window.batch / ample_bands, area, fitting)));
}

/// The sizes of one group's matrices.
const Sizes = struct {
    pixels: usize,
    patch: usize,
    filters: usize,

    fn of(window: Window) Sizes {
        return .{
            .pixels = @as(usize, window.batch) * window.out_h * window.out_w,
            .patch = @as(usize, window.kernel_h) * window.kernel_w * (window.in_channels / window.groups),
            .filters = window.out_channels / window.groups,
        };
    }
};

const Method = union(enum) {
    narrow_groups,
    winograd: winograd.Side,
    direct,

    fn of(pass: Pass, window: Window, engine: Engine) Method {
        if (channelwise.hasNarrowGroups(window)) return .narrow_groups;
        return .{ .winograd = winograd.choose(pass, window, engine.speed()) orelse return .direct };
    }
};

fn engineFor(work: kernel.Conv, level: Level) Engine {
    return .of(level, .of(work.a.dtype), .of(work.b.dtype));
}

pub fn scratchBytes(pass: Pass, work: kernel.Conv, level: Level) u64 {
    const window = work.window;
    const engine = engineFor(work, level);
    return switch (Method.of(pass, window, .floats)) {
        .narrow_groups => channelwise.narrowScratchBytes(pass, window),
        // A faster engine may take the direct method after all, and so does a kernel's gradient that is not finite.
        .winograd => |side| @max(directScratchBytes(pass, window, engine), if (pass == .kernel_grad)
            winograd_kernel_grad.scratchBytes(@backingInt(side), window)
        else
            winograd.scratchBytes(side, pass == .input_grad, window)),
        .direct => directScratchBytes(pass, window, engine),
    };
}

pub fn run(job: *const Job, pass: Pass, work: kernel.Conv) void {
    switch (Method.of(pass, work.window, engineFor(work, job.host.level))) {
        .narrow_groups => channelwise.narrowGroups(job, pass, work),
        .winograd => |side| switch (side) {
            inline else => |known| if (pass != .kernel_grad) {
                winograd.Convolution(@backingInt(known)).run(job, pass == .input_grad, work);
            } else if (!winograd_kernel_grad.run(job, @backingInt(known), work)) direct(job, pass, work),
        },
        .direct => direct(job, pass, work),
    }
}

fn directScratchBytes(pass: Pass, window: Window, engine: Engine) u64 {
    const pointwise = window.isPointwise();
    if (pass == .input_grad and !pointwise) return bandsOf(window).scratchBytes();
    const sizes: Sizes = .of(window);
    const m, const n, const k = switch (pass) {
        .forward => .{ sizes.pixels, sizes.filters, sizes.patch },
        .kernel_grad => .{ sizes.patch, sizes.filters, sizes.pixels },
        .input_grad => .{ sizes.pixels, sizes.patch, sizes.filters },
    };
    const shape: Shape = .{ .entries = window.groups, .m = m, .n = n, .k = k, .is_left_stored = pointwise };
    return matmul.scratchBytesFor(engine, shape);
}

fn direct(job: *const Job, pass: Pass, work: kernel.Conv) void {
    const window = &work.window;
    const sizes: Sizes = .of(window.*);
    const pointwise = window.isPointwise();
    const images = columnGroups(work.a, window.in_channels, window.groups);
    const unfolded: patches.Patches = .{ .window = window, .images = job.floats(work.a) };
    const filters = columnGroups(work.b, window.out_channels, window.groups);
    switch (pass) {
        .forward, .kernel_grad => {
            const forward = pass == .forward;
            const matrices = if (forward) images else transposed(images);
            matmul.runStack(.{
                .job = job,
                .m = if (forward) sizes.pixels else sizes.patch,
                .n = sizes.filters,
                .k = if (forward) sizes.patch else sizes.pixels,
                .left = if (pointwise)
                    .{ .matrices = &matrices }
                else if (forward)
                    .{ .patches = unfolded }
                else
                    .{ .transposed_patches = unfolded },
                .right = .{ .matrices = &filters },
            }, window.groups, .{ .pitch = window.out_channels, .entry_step = sizes.filters });
        },
        .input_grad => {
            var product: Product = .{
                .job = job,
                .m = sizes.pixels,
                .n = sizes.patch,
                .k = sizes.filters,
                .left = .{ .matrices = &columnGroups(work.a, window.out_channels, window.groups) },
                .right = .{ .matrices = &transposed(filters) },
                .revisits_columns = true,
            };
            if (pointwise) {
                return matmul.runStack(product, window.groups, .{
                    .pitch = window.in_channels,
                    .entry_step = sizes.patch,
                });
            }
            product.plan(1);
            const bands = bandsOf(window.*);
            const operations = sizes.patch * window.groups * (sizes.filters / 2 + 2);
            bands.run(
                job,
                operations,
                &InputGrad{ .product = &product, .window = &bands.window },
                InputGrad.accumulate,
            );
        },
    }
}

const InputGrad = struct {
    product: *const Product,
    window: *const Window,
    band: Band = undefined,

    fn accumulate(shared: *const InputGrad, band: Band, worker: *Worker) void {
        const own: InputGrad = .{ .product = shared.product, .window = shared.window, .band = band };
        const product = own.product;
        const columns = simd.evenPiece(product.n, product.maxColumns(), product.engine.panelColumns());
        const rows = simd.evenPiece(band.pixels.count, product.maxRows(columns), 1);
        for (0..own.window.groups) |group| {
            for (0..simd.divCeil(product.n, columns)) |across| {
                for (0..simd.divCeil(band.pixels.count, rows)) |down| {
                    var pixels: products.Range = .piece(down, rows, band.pixels.count);
                    pixels.first += band.pixels.first;
                    product.compute(worker, .{
                        .entry = group,
                        .rows = pixels,
                        .columns = .piece(across, columns, product.n),
                        .depth = .{ .first = 0, .count = product.k },
                    }, .{ .callback = .{ .context = &own, .take = scatter } });
                }
            }
        }
    }

    fn scatter(context: *const anyopaque, _: *Worker, part: products.Part, values: [*]const f32, pitch: usize) void {
        const own: *const InputGrad = @ptrCast(@alignCast(context));
        patches.scatterAdd(
            own.window,
            own.band.sums,
            own.band.elements,
            values,
            pitch,
            part.entry,
            part.rows,
            part.columns,
        );
    }
};
