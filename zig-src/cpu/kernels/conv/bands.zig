//! The gradient of images, a band of rows at a time. A band starts as zeros, takes what each output
//! pixel that touches it sends back, and goes to the epilogue. No two threads share a sum, and a stride
//! wastes no arithmetic. The price is that outputs at a band's edge are visited for its neighbour too.

const Window = @import("../../../graph/table.zig").Window;
const Range = @import("../gemm/product.zig").Range;
const Job = @import("../job.zig").Job;
const Worker = @import("../job.zig").Worker;
const simd = @import("../simd.zig");

pub const Band = struct {
    sums: [*]f32,
    /// The elements of the images that `sums` stands for.
    elements: Range,
    /// The output pixels that may touch them.
    pixels: Range,
};

pub const Bands = struct {
    window: Window,
    /// A band is some whole images, or else some rows of one.
    images: usize,
    rows: usize,

    /// Bands of about `pixels` output pixels.
    pub fn of(given: Window, pixels: usize) Bands {
        const window = upright(given);
        const line = @as(usize, window.in_w) * window.in_channels;
        const overlap = (@as(usize, window.kernel_h - 1) * window.dilation_h + 1) -| window.stride_h;
        const wanted = @max(simd.divCeil(pixels, window.out_w) * window.stride_h, 8 * overlap);
        const rows = @min(wanted, @max(Worker.band_floats / line, 2 * overlap, 1));
        if (rows >= window.in_h) {
            return .{ .window = window, .images = @min(window.batch, rows / window.in_h), .rows = window.in_h };
        }
        return .{
            .window = window,
            .images = 1,
            .rows = @min(rows, simd.evenPiece(window.in_h, rows, window.stride_h)),
        };
    }

    /// A sequence comes as one long row; as one long column it has the same memory and can be cut.
    fn upright(window: Window) Window {
        if (window.in_h != 1 or window.out_h != 1 or window.kernel_h != 1 or window.pad_top != 0) return window;
        var turned = window;
        inline for (.{ "in_", "out_", "kernel_", "stride_", "dilation_" }) |name| {
            @field(turned, name ++ "h") = @field(window, name ++ "w");
            @field(turned, name ++ "w") = 1;
        }
        turned.pad_top = window.pad_left;
        turned.pad_left = 0;
        return turned;
    }

    fn lineFloats(bands: *const Bands) usize {
        return @as(usize, bands.window.in_w) * bands.window.in_channels;
    }

    /// Only bands too large for a thread's own memory need any.
    pub fn scratchBytes(bands: *const Bands) u64 {
        if (bands.images * bands.rows * bands.lineFloats() <= Worker.band_floats) return 0;
        return bands.lineFloats() * bands.window.in_h * bands.window.batch * @sizeOf(f32);
    }

    /// Calls `accumulate(context, band, worker)` for each band. `operations` is per output pixel.
    pub fn run(
        bands: *const Bands,
        job: *const Job,
        operations: usize,
        context: anytype,
        comptime accumulate: anytype,
    ) void {
        const Tasks = struct {
            bands: *const Bands,
            job: *const Job,
            context: @TypeOf(context),

            fn runRange(tasks: *const @This(), first: usize, end: usize, worker: *Worker) void {
                const channels = tasks.bands.window.in_channels;
                for (first..end) |index| {
                    const band = tasks.bands.at(tasks.job, worker, index);
                    simd.fill(band.sums, band.elements.count, 0);
                    if (band.pixels.count > 0) accumulate(tasks.context, band, worker);
                    if (tasks.job.destination() != null) continue;
                    const rows = band.elements.count / channels;
                    tasks.job.emit(
                        worker,
                        .{ .start = band.elements.first, .rows = rows, .columns = channels, .pitch = channels },
                        band.sums,
                        channels,
                    );
                }
            }
        };
        const window = &bands.window;
        const count = simd.divCeil(window.batch, bands.images) * simd.divCeil(window.in_h, bands.rows);
        const total = operations *| window.batch *| window.out_h *| window.out_w +|
            bands.lineFloats() * window.in_h * window.batch * (1 + job.epilogue.cost);
        job.parallelRanges(
            count,
            total / count,
            &Tasks{ .bands = bands, .job = job, .context = context },
            Tasks.runRange,
        );
    }

    fn at(bands: *const Bands, job: *const Job, worker: *Worker, index: usize) Band {
        const window = &bands.window;
        const per_image = simd.divCeil(window.in_h, bands.rows);
        const images: Range = .piece(index / per_image, bands.images, window.batch);
        const rows: Range = .piece(index % per_image, bands.rows, window.in_h);
        const reach = @as(usize, window.kernel_h - 1) * window.dilation_h;
        const top = @min(window.out_h, simd.divCeil((rows.first + window.pad_top) -| reach, window.stride_h));
        const bottom = @max(top, @min(window.out_h, (rows.end() - 1 + window.pad_top) / window.stride_h + 1));
        const elements: Range = .{
            .first = (images.first * window.in_h + rows.first) * bands.lineFloats(),
            .count = images.count * rows.count * bands.lineFloats(),
        };
        const whole = job.destination() orelse if (bands.scratchBytes() > 0) job.scratch(f32) else null;
        return .{
            .sums = if (whole) |all| all + elements.first else &worker.band,
            .elements = elements,
            .pixels = .{
                .first = (images.first * window.out_h + top) * window.out_w,
                .count = ((images.count - 1) * window.out_h + bottom - top) * window.out_w,
            },
        };
    }
};
