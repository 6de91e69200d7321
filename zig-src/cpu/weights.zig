//! What a whole plan shows about the weights of its products, which one kernel cannot see.

const std = @import("std");
const kernel = @import("../plan/kernel.zig");

/// Up to this many rows, a product's time goes in reading its weights.
const max_streaming_rows = 32;
/// Smaller weights are likely to be in a cache.
const min_streamed_bytes = 128 << 10;
/// Past this, a second copy of a plan's compact weights would be a large part of the process's memory.
const max_copied_bytes = 32 << 20;
pub const worthwhile_uses = 8;

pub const Use = struct {
    /// Weights that a plan updates have no stamp, yet a recurrent layer reads them at every step. If this kernel's are
    /// read that often, this is a number that changes when they are written.
    version: ?u32,
    /// Whether it may keep a packed copy of its weights.
    may_copy: bool,
    /// The next weights, after its own, that a kernel reads once from start to end.
    next_streamed: ?kernel.Region = null,
};

const Slot = struct {
    uses: u32 = 0,
    version: u32 = 0,
    /// Whether it holds weights as large models store them: in 16 bits, or with a row for each output.
    is_compact: bool = false,
};

/// One for each kernel.
pub fn findUses(arena: std.mem.Allocator, plan: *const kernel.Plan) ![]const Use {
    const slots = try arena.alloc(Slot, plan.slot_count);
    @memset(slots, .{});
    var compact_bytes: u64 = 0;
    for (plan.kernels) |*each| if (each.work == .matmul) {
        const right = each.work.matmul.b;
        const slot = &slots[right.region.slot];
        slot.uses += 1;
        const is_compact = isInput(plan, right.region) and (right.dtype != .f32 or right.row_stride == 1);
        if (slot.is_compact or !is_compact) continue;
        slot.is_compact = true;
        compact_bytes += right.region.bytes;
    };
    const uses = try arena.alloc(Use, plan.kernels.len);
    for (plan.kernels, uses, 1..) |*each, *use, number| {
        const weights: Slot = if (each.work == .matmul) slots[each.work.matmul.b.region.slot] else .{};
        const is_reused = weights.uses >= worthwhile_uses;
        use.* = .{
            .version = if (is_reused) weights.version else null,
            .may_copy = is_reused or !weights.is_compact or compact_bytes <= max_copied_bytes,
        };
        for (each.writes) |region| slots[region.slot].version = @intCast(number);
    }
    var next: ?kernel.Region = null;
    for (1..uses.len + 1) |back| {
        uses[uses.len - back].next_streamed = next;
        next = streamed(plan, &plan.kernels[uses.len - back].work) orelse next;
    }
    return uses;
}

fn isInput(plan: *const kernel.Plan, region: kernel.Region) bool {
    return region.slot >= kernel.slots.first_input and region.slot < plan.firstArenaSlot();
}

/// Threads share the outputs, so each reads a stretch of weights that have a row for each.
fn streamed(plan: *const kernel.Plan, work: *const kernel.Work) ?kernel.Region {
    const rows, const region, const is_by_output = switch (work.*) {
        .matmul => |product| .{ product.m, product.b.region, product.batch == 1 and product.b.row_stride == 1 },
        .linear => |product| switch (product.weights) {
            .blocks => |blocks| .{ product.m, blocks.region, blocks.along_k and product.ids == null },
            .floats => return null,
        },
        else => return null,
    };
    const is_streamed = is_by_output and rows <= max_streaming_rows and region.bytes >= min_streamed_bytes;
    return if (is_streamed and isInput(plan, region)) region else null;
}

test "a large model's weights get no packed copies, and each kernel is told of the next that are streamed" {
    var arena: std.heap.ArenaAllocator = .init(std.testing.allocator);
    defer arena.deinit();
    for ([_]u32{ 1024, 4096 }) |size| {
        var kernels: [3]kernel.Kernel = @splat(.{ .work = .map });
        for (&kernels, kernel.slots.first_input.., [_]bool{ true, false, true }) |*each, slot, is_by_output| {
            const matrices: kernel.Matrices = .{
                .region = .{ .slot = @intCast(slot), .offset = 0, .bytes = 4 * size * size },
                .dtype = .f32,
                .batches = undefined,
                .row_stride = if (is_by_output) 1 else @intCast(size),
                .column_stride = if (is_by_output) @intCast(size) else 1,
            };
            each.work = .{ .matmul = .{ .batch = 1, .m = 1, .n = size, .k = size, .a = undefined, .b = matrices } };
        }
        const plan: kernel.Plan = .{ .kernels = &kernels, .slot_count = 5, .feed_words = 0, .arena_blocks = &.{} };
        const uses = try findUses(arena.allocator(), &plan);
        for (uses, 0..) |use, index| try std.testing.expectEqual(size == 1024 or index == 1, use.may_copy);
        for (uses[0..2]) |use| try std.testing.expectEqual(kernels[2].work.matmul.b.region, use.next_streamed);
        try std.testing.expectEqual(null, uses[2].next_streamed);
    }
}
