//! Finds whether a loop's body keeps the rows of a batch apart, as a recurrent layer's does. A thread can then take
//! some rows through all the steps, and never waits for another or reads what another has just written.

const std = @import("std");
const kernel = @import("../plan/kernel.zig");
const Layout = kernel.Layout;
const Port = kernel.Loop.Port;
const Region = kernel.Region;
const max_upcoming = @import("interface.zig").Upcoming.max_ranges;

/// A position of a map or an epilogue takes about as long as this many multiply-adds.
const position_operations = 32;

pub const Rows = struct {
    count: u32,
    /// Of the right operands of its products, which every thread reads at every step.
    weight_bytes: u64 = 0,
    /// Roughly, of one step, counted in multiply-adds.
    operations: u64 = 0,
    /// The ports at which each step meets new memory, row after row.
    trails: [max_upcoming]Trail = undefined,
    trail_count: usize = 0,

    pub const Trail = struct { port: u32, row_bytes: u64 };
};

/// Null unless every kernel is a map or a product, whose row r needs only row r of whatever the loop writes.
pub fn find(loop: *const kernel.Loop) ?Rows {
    const count = for (loop.body.kernels) |*each| {
        if (each.work == .matmul) break each.work.matmul.m;
    } else return null;
    var search: Search = .{ .loop = loop, .rows = .{ .count = count } };
    for (0..loop.body.kernels.len) |index| if (!search.keepsApart(index)) return null;
    return search.rows;
}

/// Whether a port has the same contents at every step.
pub fn isSteady(loop: *const kernel.Loop, port: usize) bool {
    return loop.ports[port].entries == 1 and !changes(loop, @intCast(kernel.slots.first_input + port));
}

fn portOf(loop: *const kernel.Loop, slot: u32) Port {
    return loop.ports[slot - kernel.slots.first_input];
}

/// Whether two of the body's slots are one, or a carry before and after a step.
fn isSameMemory(loop: *const kernel.Loop, a: u32, b: u32) bool {
    if (@min(a, b) < kernel.slots.first_input) return false;
    return portOf(loop, a).slot == portOf(loop, b).slot and portOf(loop, a).offset == portOf(loop, b).offset;
}

fn changes(loop: *const kernel.Loop, slot: u32) bool {
    for (loop.body.kernels) |*each| for (each.writes) |region| if (isSameMemory(loop, region.slot, slot)) return true;
    return false;
}

/// The elements that row 0 of an access reaches, and how much further on each row is than the one before.
const Reach = struct {
    lowest: i64,
    highest: i64,
    pitch: i64,

    fn of(layout: Layout, rows: u32) ?Reach {
        if (layout.sizes[0] % rows != 0) return null;
        const own = layout.sizes[0] / rows;
        const pitch = own * @as(i64, layout.strides[0]);
        var reach: Reach = .{ .lowest = layout.start, .highest = layout.start, .pitch = pitch };
        for (0..layout.rank) |axis| {
            const span = @as(i64, (if (axis == 0) own else layout.sizes[axis]) - 1) * layout.strides[axis];
            if (span < 0) reach.lowest += span else reach.highest += span;
        }
        return reach;
    }
};

const Search = struct {
    loop: *const kernel.Loop,
    rows: Rows,
    /// The kernel in hand.
    index: usize = 0,

    fn keepsApart(search: *Search, index: usize) bool {
        const each = &search.loop.body.kernels[index];
        search.index = index;
        switch (each.work) {
            .map => {},
            .matmul => |*product| {
                if (product.batch != 1 or product.m != search.rows.count) return false;
                if (changes(search.loop, product.b.region.slot)) return false;
                const a = product.a;
                var layout = Layout.scalar.withAxis(product.m, a.row_stride).withAxis(product.k, a.column_stride);
                layout.start = a.batches.start;
                const left: kernel.Access = .{ .region = a.region, .dtype = a.dtype, .layout = layout };
                if (!search.staysInRows(left, false)) return false;
                search.rows.weight_bytes += @as(u64, product.k) * product.n * product.b.dtype.size();
                search.rows.operations +|= @as(u64, product.m) * product.n *| product.k;
            },
            else => return false,
        }
        if (each.epilogue.count % search.rows.count != 0) return false;
        for (each.epilogue.loads) |load| if (!search.staysInRows(load, false)) return false;
        for (each.epilogue.stores) |store| if (store.index != null or !search.staysInRows(store.to, true)) return false;
        search.rows.operations +|= @as(u64, each.epilogue.count) * position_operations;
        return true;
    }

    /// Whether row r of the access lies in the rth of equal parts of its region. What no step writes is read freely.
    fn staysInRows(search: *Search, access: kernel.Access, is_store: bool) bool {
        const region = access.region;
        if (region.slot < kernel.slots.first_input) return !is_store;
        const is_changing = changes(search.loop, region.slot);
        if (access.gather_step != 0) return !is_changing;
        const reach = Reach.of(access.layout, search.rows.count) orelse return !is_changing;
        if (is_store or !is_changing) search.noteTrail(access, reach);
        if (!is_changing) return true;
        const bytes = reach.pitch * search.rows.count * access.dtype.size();
        if (bytes != region.bytes or reach.lowest < 0 or reach.highest >= reach.pitch) return false;
        // A value may be written as a part of another, whose rows are not its own.
        const is_in_arena = region.slot >= search.loop.body.firstArenaSlot();
        return if (is_in_arena) is_store or search.wasStoredWhole(region) else search.isAlwaysStoredWhole(region);
    }

    /// Whether the stores that last filled a region of the arena were all to that very region.
    fn wasStoredWhole(search: *const Search, region: Region) bool {
        var filled: u64 = 0;
        var earlier = std.mem.reverseIterator(search.loop.body.kernels[0..search.index]);
        while (earlier.nextPtr()) |each| {
            for (each.epilogue.stores) |store| if (store.to.region.overlaps(region)) {
                if (!std.meta.eql(store.to.region, region)) return false;
                filled += @as(u64, each.epilogue.count) * store.to.dtype.size();
            };
            if (filled >= region.bytes) return true;
        }
        return false;
    }

    /// The same for a carry or an output. All threads have the one copy of those, so every store counts.
    fn isAlwaysStoredWhole(search: *const Search, region: Region) bool {
        for (search.loop.body.kernels) |*each| for (each.epilogue.stores) |store| {
            const stored = store.to.region;
            if (!isSameMemory(search.loop, stored.slot, region.slot)) continue;
            if (stored.offset != region.offset or stored.bytes != region.bytes) return false;
        };
        return true;
    }

    fn noteTrail(search: *Search, access: kernel.Access, reach: Reach) void {
        const rows = &search.rows;
        const port = portOf(search.loop, access.region.slot);
        const is_sparse = reach.pitch > 4 * (reach.highest - reach.lowest + 1);
        if (port.entries <= 2 or reach.pitch <= 0 or is_sparse or rows.trail_count == max_upcoming) return;
        const row_bytes = @abs(reach.pitch) * access.dtype.size();
        for (rows.trails[0..rows.trail_count]) |trail| {
            const known = search.loop.ports[trail.port];
            const distance = @max(known.offset, port.offset) - @min(known.offset, port.offset);
            if (known.slot == port.slot and distance < row_bytes) return;
        }
        const index = access.region.slot - kernel.slots.first_input;
        rows.trails[rows.trail_count] = .{ .port = index, .row_bytes = row_bytes };
        rows.trail_count += 1;
    }
};
