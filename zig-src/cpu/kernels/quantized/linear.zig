//! Rows times a matrix of blocks. Blocks that lie along the depth are multiplied as integers. Those that lie across it
//! have a scale for every term of a sum, so the float product decodes them as it packs them.

const kernel = @import("../../../plan/kernel.zig");
const experts = @import("../gemm/experts.zig");
const matmul = @import("../gemm/matmul.zig");
const products = @import("../gemm/product.zig");
const Routing = @import("../gemm/routing.zig").Routing;
const Job = @import("../job.zig").Job;
const expand = @import("expand.zig");
const integers = @import("product.zig");
const unpack = @import("unpack.zig");
const Range = products.Range;

/// AMX would have to stop for a scale after every half of a tile of bytes. So it takes blocks as bf16, whose decoding
/// should pay from about this many rows to a matrix.
const min_tile_rows = 48;

pub fn scratchBytes(work: kernel.Linear) u64 {
    const floats = if (work.ids == null)
        matmul.scratchBytesFor(1, work.m, work.n, work.k)
    else
        Routing.scratchBytes(work.m, work.experts);
    return if (work.weights.blocks.along_k) @max(floats, integers.scratchBytes(&work)) else floats;
}

pub fn run(job: *const Job, work: *const kernel.Linear) void {
    const stored = work.weights.blocks;
    const fills_tiles = job.has(.amx) and work.m / work.experts >= min_tile_rows;
    if (stored.along_k and !fills_tiles) return integers.run(job, work);

    const rows, const columns = if (stored.along_k) .{ work.n, work.k } else .{ work.k, work.n };
    const stack: Stack = .{ .blocks = .of(job.address(stored.region), stored.format, columns), .rows = rows };
    const decoder: products.Decoder = if (stored.along_k and job.has(.amx))
        .{ .context = &stack, .pack = Stack.packTransposed, .depth_unit = unpack.chunk_weights }
    else
        .{ .context = &stack, .pack = Stack.pack, .depth_unit = unpack.run_weights };
    if (work.ids != null) return experts.multiply(job, work, .{ .decoded = &decoder });
    matmul.runStack(.{
        .job = job,
        .m = work.m,
        .n = work.n,
        .k = work.k,
        .left = .{ .matrices = &matmul.columnGroups(work.x, work.k, 1) },
        .right = .{ .decoded = &decoder },
    }, 1, .{ .pitch = work.n, .entry_step = 0 });
}

/// The experts' matrices, of `rows` each.
const Stack = struct {
    blocks: expand.Blocks,
    rows: usize,

    fn pack(context: *const anyopaque, entry: usize, columns: Range, depth: Range, width: usize, to: [*]f32) void {
        const stack: *const Stack = @ptrCast(@alignCast(context));
        stack.blocks.from(entry * stack.rows + depth.first).expand(.of(to, width, depth.count), depth.count, columns);
    }

    fn packTransposed(
        context: *const anyopaque,
        entry: usize,
        columns: Range,
        depth: Range,
        width: usize,
        to: [*]f32,
    ) void {
        const stack: *const Stack = @ptrCast(@alignCast(context));
        const blocks = stack.blocks.from(entry * stack.rows + columns.first);
        blocks.expandTransposed(.of(to, width, depth.count), columns.count, depth);
    }
};
