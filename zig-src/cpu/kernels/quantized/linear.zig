//! Rows times a matrix of blocks. Blocks that lie along the depth are multiplied as integers, or on AMX as bf16. Those
//! that lie across it have a scale for every term of a sum, so the float product decodes them as it packs them.

const kernel = @import("../../../plan/kernel.zig");
const Level = @import("../../isa.zig").Level;
const experts = @import("../gemm/experts.zig");
const matmul = @import("../gemm/matmul.zig");
const Shape = @import("../gemm/packing.zig").Shape;
const products = @import("../gemm/product.zig");
const Routing = @import("../gemm/routing.zig").Routing;
const Job = @import("../job.zig").Job;
const reaches = @import("../job.zig").reaches;
const expand = @import("expand.zig");
const halves = @import("halves.zig");
const integers = @import("product.zig");
const tiled = @import("tiled.zig");
const unpack = @import("unpack.zig");
const Range = products.Range;

pub fn scratchBytes(work: kernel.Linear, level: Level) u64 {
    const shape: Shape = .{ .m = work.m, .n = work.n, .k = work.k };
    const floats = if (work.ids == null)
        matmul.scratchBytesFor(.of(level, .bf16, .bf16), shape)
    else
        Routing.scratchBytes(work.m, work.experts);
    if (!work.weights.blocks.along_k) return floats;
    return @max(floats, integers.scratchBytes(&work), if (reaches(level, .amx)) tiled.scratchBytes(&work) else 0);
}

pub fn run(job: *const Job, work: *const kernel.Linear) void {
    const stored = work.weights.blocks;
    const takes_tiles = job.has(.amx) and stored.along_k and tiled.admit(job, work);
    if (stored.along_k and !takes_tiles) return integers.run(job, work);

    const rows, const columns = if (stored.along_k) .{ work.n, work.k } else .{ work.k, work.n };
    const stack: Stack = .{ .blocks = .of(job.address(stored.region), stored.format, columns), .rows = rows };
    if (job.has(.amx) and takes_tiles and tiled.areFew(work)) return tiled.stream(job, work, stack.blocks);
    const decoder: products.Decoder = if (job.has(.amx) and takes_tiles)
        .{ .context = &stack, .pack = Stack.packTiles, .depth_unit = unpack.chunk_weights, .writes_tiles = true }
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

    fn packTiles(context: *const anyopaque, entry: usize, columns: Range, depth: Range, _: usize, to: [*]f32) void {
        const stack: *const Stack = @ptrCast(@alignCast(context));
        halves.decode(stack.blocks.from(entry * stack.rows + columns.first), to, columns.count, depth);
    }
};
