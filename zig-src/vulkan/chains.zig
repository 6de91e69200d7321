//! Joins a small product, or one of a few rows, with its neighbours, where a dispatch costs more than their work.
//!
//! - An RMS norm that only such products read is worked out by each of them, as it stages its rows.
//! - A product that one program reads, through one or two views, moves into that program's kernel. Each position then
//!   sums the columns that it would have loaded. So a gate joins its two products, and RoPE or a cache's write its one.
//! - A small product takes in the map that follows it, if that reads up to four equal blocks of its columns. So a
//!   recurrent step is one launch, forward and backward.
//!
//! None changes a bit. Memory has been placed by now, so work moves only if what it reads stays as it is till then.

const std = @import("std");
const kernel = @import("../plan/kernel.zig");
const joining = @import("joined.zig");
const linear = @import("kernels/linear.zig");
const lowering = @import("lowering.zig");
const matmul = @import("kernels/matmul.zig");
const matvec = @import("kernels/matvec.zig");
const small_product = @import("kernels/small_product.zig");
const Launcher = @import("launcher.zig").Launcher;
const Traits = @import("traits.zig").Traits;
const Allocator = std.mem.Allocator;
const Kernel = kernel.Kernel;
const Region = kernel.Region;

/// Work moves no further than this many kernels, which keeps the pass linear.
const furthest = 24;

const Role = union(enum) {
    alone,
    /// Other kernels do its work.
    moved,
    stream: *matvec.Work,
    small: *small_product.Work,
};

/// A plan's kernels, with the epilogues, reads and writes that they now have.
pub const Chained = struct {
    kernels: []const Kernel,
    roles: []const Role,
    /// For each kernel, those whose products it sums for its two taps. Empty if nothing has moved.
    products: []const [2]u32 = &.{},

    pub fn lower(chained: Chained, launcher: *Launcher) !void {
        switch (chained.roles[launcher.index]) {
            .alone => try lowering.lower(launcher),
            .moved => {},
            .stream => |work| try matvec.lower(launcher, work.*, launcher.kernel.epilogue),
            .small => |work| try small_product.lower(launcher, work.*, launcher.kernel.epilogue, null),
        }
    }
};

pub fn form(arena: Allocator, traits: *const Traits, kernels: []const Kernel) Allocator.Error!Chained {
    const roles = try arena.alloc(Role, kernels.len);
    var has_products = false;
    for (kernels, roles) |*one, *role| {
        const launcher: Launcher = .{ .traits = traits, .kernel = one };
        const work = switch (one.work) {
            .linear => |product| linear.streamed(&launcher, product),
            .matmul => |product| matmul.streamed(&launcher, product),
            else => null,
        };
        role.* = .alone;
        has_products = has_products or work != null or one.work == .matmul;
        if (work == null or work.?.choices != null or !matvec.isOneLaunch(&launcher, work.?)) continue;
        role.* = .{ .stream = try keep(arena, work.?) };
    }
    if (!has_products) return .{ .kernels = kernels, .roles = roles };
    const copies = try arena.dupe(Kernel, kernels);
    const products = try arena.alloc([2]u32, kernels.len);
    for (products, 0..) |*pair, index| pair.* = @splat(@intCast(index));
    const pass: Pass = .{ .arena = arena, .traits = traits, .kernels = copies, .roles = roles, .products = products };
    for (0..kernels.len) |index| try pass.moveNorm(index);
    for (0..kernels.len) |index| try pass.moveProduct(index);
    for (1..kernels.len) |index| try pass.moveMap(index);
    // Until now they have counted as readers and writers, so that nothing else moved past them.
    for (pass.kernels, roles) |*one, role| if (role == .moved) {
        one.reads = &.{};
        one.writes = &.{};
    };
    return .{ .kernels = pass.kernels, .roles = roles, .products = products };
}

const Pass = struct {
    arena: Allocator,
    traits: *const Traits,
    kernels: []Kernel,
    roles: []Role,
    products: [][2]u32,

    fn moveNorm(pass: Pass, index: usize) Allocator.Error!void {
        const one = &pass.kernels[index];
        if (one.work != .norm) return;
        var storage: [furthest]usize = undefined;
        const readers = pass.readersOf(index, &storage) orelse return;
        const norm = normOf(one) orelse return;
        const shape, const x = .{ one.work.norm.shape, one.work.norm.x.dense };
        const stored = one.epilogue.stores[0].to.region;
        var works: [furthest]matvec.Work = undefined;
        for (readers, works[0..readers.len]) |reader, *work| {
            if (pass.roles[reader] != .stream or loads(pass.kernels[reader].epilogue, stored)) return;
            work.* = pass.roles[reader].stream.*;
            const takes_rows = std.meta.eql(work.x.access.region, stored) and work.x.access.layout.start == 0 and
                work.m == shape.rows and work.k == shape.columns and (work.m == 1 or work.x.pitch == work.k);
            if (!takes_rows or work.weights.access.region.overlaps(stored)) return;
            work.norm = norm;
            work.x.access.region = x.region;
            work.x.access.dtype = x.dtype;
            if (!matvec.isOneLaunch(&.{ .traits = pass.traits, .kernel = one }, work.*)) return;
        }
        for (readers, works[0..readers.len]) |reader, work| {
            pass.roles[reader].stream.* = work;
            try pass.passReads(index, reader);
        }
        pass.roles[index] = .moved;
    }

    fn moveProduct(pass: Pass, index: usize) Allocator.Error!void {
        if (pass.roles[index] != .stream or pass.roles[index].stream.taps != null) return;
        var storage: [furthest]usize = undefined;
        const readers = pass.readersOf(index, &storage) orelse return;
        var hosts: [furthest]Host = undefined;
        // No column is to be summed twice.
        var sums_left = pass.kernels[index].epilogue.count;
        for (readers, hosts[0..readers.len]) |reader, *host| {
            host.* = try pass.withProduct(reader, index, &sums_left) orelse return;
        }
        for (readers, hosts[0..readers.len]) |reader, host| {
            @memset(pass.products[reader][@intFromBool(pass.roles[reader] == .stream)..], @intCast(index));
            pass.roles[reader] = .{ .stream = try keep(pass.arena, host.work) };
            pass.kernels[reader].epilogue = host.epilogue;
            try pass.passReads(index, reader);
        }
        pass.roles[index] = .moved;
    }

    const Host = struct { work: matvec.Work, epilogue: kernel.Program };

    /// What the reader would be with taps in place of its loads of the product at `index`.
    fn withProduct(pass: Pass, reader: usize, index: usize, sums_left: *u32) Allocator.Error!?Host {
        const source, const program = .{ pass.kernels[index].epilogue, pass.kernels[reader].epilogue };
        const stored = source.stores[0].to.region;
        var work = pass.roles[index].stream.*;
        if (pass.roles[reader] == .stream) {
            const own = pass.roles[reader].stream;
            if (!areAlike(own, &work) or own.tapped().first.weights.region.overlaps(stored)) return null;
            work.taps = own.tapped();
        } else if (pass.kernels[reader].work != .map) return null;

        var joined: joining.Joined = .{};
        var sums: joining.Taken = @splat(null);
        for (program.loads, 0..) |load, nth| {
            if (!load.region.overlaps(stored)) continue;
            if (!std.meta.eql(load.region, stored) or program.count > sums_left.*) return null;
            sums_left.* -= program.count;
            const items = itemsOf(load.layout, &work) orelse return null;
            const tap: matvec.Tap = .{ .weights = work.weights.access, .column = load.layout.start };
            if (work.taps) |*taps| {
                if (taps.second != null or !std.meta.eql(taps.items, items)) return null;
                taps.second = tap;
            } else work.taps = .{ .items = items, .first = tap };
            const registers = joined.addSource(source, load.layout, work.tapCount() - 1) catch return null;
            sums[nth] = joined.stored(source.stores[0], &registers) catch return null;
        }
        return .{ .work = work, .epilogue = try joined.finish(pass.arena, program, &sums) orelse return null };
    }

    /// Makes the map at `index` a part of the product before it, whose own stores stay.
    fn moveMap(pass: Pass, index: usize) Allocator.Error!void {
        const product, const map = .{ &pass.kernels[index - 1], &pass.kernels[index] };
        if (product.work != .matmul or map.work != .map or !canFollow(product, map)) return;
        if (pass.roles[index - 1] != .alone or pass.roles[index] != .alone) return;
        const launcher: Launcher = .{ .traits = pass.traits, .kernel = product };
        const work, const count = .{ product.work.matmul, map.epilogue.count };
        const small = matmul.small(&launcher, work);
        const taps = std.math.divExact(u32, product.epilogue.count, count) catch return;
        if (count > launcher.capacity() or work.n % taps != 0) return;
        if (taps > if (small == null) @as(u32, 1) else small_product.most_taps) return;

        var joined: joining.Joined = .{};
        const taken = addBlocks(&joined, product.epilogue, map.epilogue, work.n, taps) catch return;
        product.epilogue = try joined.finish(pass.arena, map.epilogue, &taken) orelse return;
        product.reads = try std.mem.concat(pass.arena, Region, &.{ product.reads, map.reads });
        product.writes = try std.mem.concat(pass.arena, Region, &.{ product.writes, map.writes });
        pass.roles[index] = .moved;
        if (small == null) return;
        pass.roles[index - 1] = .{ .small = try keep(pass.arena, small.?) };
        pass.roles[index - 1].small.taps = taps;
    }

    /// The kernels that read the one thing that this stores. Null if its work could not wait for them.
    fn readersOf(pass: Pass, index: usize, storage: *[furthest]usize) ?[]const usize {
        const one = &pass.kernels[index];
        const last = one.last_reader orelse return null;
        if (last - index > furthest or one.epilogue.raisesFault()) return null;
        var readers: std.ArrayList(usize) = .initBuffer(storage);
        for (pass.kernels[index + 1 .. last + 1], index + 1..) |*later, at| {
            for (one.reads) |region| if (overlapsAny(later.writes, region)) return null;
            if (overlapsAny(later.reads, one.epilogue.stores[0].to.region)) readers.appendAssumeCapacity(at);
        }
        return readers.items;
    }

    /// The reader now reads what `index` does, in place of its result.
    fn passReads(pass: Pass, index: usize, reader: usize) Allocator.Error!void {
        const one = &pass.kernels[index];
        var reads: std.ArrayList(Region) = .empty;
        try reads.appendSlice(pass.arena, one.reads);
        for (pass.kernels[reader].reads) |region| {
            if (!region.overlaps(one.epilogue.stores[0].to.region)) try reads.append(pass.arena, region);
        }
        pass.kernels[reader].reads = reads.items;
    }
};

/// Whether the map reads what the product's epilogue stores, and all that ties the two is that.
fn canFollow(product: *const Kernel, map: *const Kernel) bool {
    for (map.writes) |region| {
        if (overlapsAny(product.reads, region) or overlapsAny(product.writes, region)) return false;
    }
    var follows = false;
    for (map.reads) |region| if (overlapsAny(product.writes, region)) {
        if (!loads(map.epilogue, region)) return false;
        follows = true;
    };
    return follows;
}

/// Adds the epilogue of a product `n` wide for each block of its columns. Gives what stands in for the reader's loads.
fn addBlocks(
    joined: *joining.Joined,
    source: kernel.Program,
    reader: kernel.Program,
    n: u32,
    blocks: u32,
) joining.Error!joining.Taken {
    var taken: joining.Taken = @splat(null);
    var view = kernel.Layout.scalar.withAxis(source.count / n, @intCast(n)).withAxis(n / blocks, 1).merged();
    for (0..blocks) |block| {
        view.start = @intCast(block * (n / blocks));
        const registers = try joined.addSource(source, view, @intCast(block));
        for (source.stores) |whole| {
            var store = whole;
            store.to = try joining.seenThrough(view, whole.to);
            try joined.addStore(store, &registers);
            for (reader.loads, 0..) |load, nth| if (!store.guarded and std.meta.eql(load, store.to)) {
                taken[nth] = try joined.stored(store, &registers);
            };
        }
    }
    for (source.stores) |store| for (reader.loads, 0..) |load, nth| {
        if (taken[nth] == null and load.region.overlaps(store.to.region)) return error.CannotJoin;
    };
    return taken;
}

/// Null unless the kernel is an RMS norm of rows in memory, whose epilogue at most scales each column.
fn normOf(one: *const Kernel) ?matvec.Norm {
    const work, const program = .{ one.work.norm, one.epilogue };
    if (work.center or work.x != .dense) return null;
    const store = program.stores[0];
    var norm: matvec.Norm = .{ .eps = work.eps, .gains = null, .dtype = store.to.dtype };
    const along_rows = kernel.Layout.scalar.withAxis(work.shape.rows, 0).withAxis(work.shape.columns, 1).merged();
    var step = program.instructions[store.register];
    while (step.opcode != .result) : (step = program.instructions[step.a]) {
        const other = program.instructions[step.b];
        const is_outside_scale = norm.gains == null and step.class == .f32;
        if (is_outside_scale and step.opcode == .narrow and step.imm == @backingInt(norm.dtype)) continue;
        if (is_outside_scale and step.opcode == .add and other.opcode == .constant and other.imm == 0) continue;
        if (!is_outside_scale or step.opcode != .mul or other.opcode != .load) return null;
        const gains = program.loads[other.imm];
        if (!std.meta.eql(gains.layout, along_rows) or gains.region.slot == kernel.slots.feeds) return null;
        norm.gains = .{ .region = gains.region, .dtype = gains.dtype };
    }
    return norm;
}

/// Whether two products differ only in where their weights lie.
fn areAlike(a: *const matvec.Work, b: *const matvec.Work) bool {
    return a.m == b.m and a.n == b.n and a.k == b.k and std.meta.eql(a.x, b.x) and std.meta.eql(a.norm, b.norm) and
        a.weights.format == b.weights.format and a.weights.access.dtype == b.weights.access.dtype and
        a.weights.pitch == b.weights.pitch;
}

/// The columns that a view of the product's result takes, if it goes row by row and takes the same ones of each.
fn itemsOf(view: kernel.Layout, product: *const matvec.Work) ?matvec.Items {
    var row = view;
    if (product.m > 1) {
        row.sizes[0] = std.math.divExact(u32, view.sizes[0], product.m) catch return null;
        if (@as(i64, row.sizes[0]) * row.strides[0] != product.n) return null;
        row = row.merged();
    }
    const count: u32 = @intCast(row.count());
    const inner = row.rank - 1;
    if (row.rank > 2 or @min(row.strides[0], row.strides[inner]) < 0 or row.at(count - 1) >= product.n) return null;
    const run_step = if (inner == 0) 0 else row.strides[0];
    return .{
        .count = count,
        .run = row.sizes[inner],
        .step = @intCast(row.strides[inner]),
        .run_step = @intCast(run_step),
    };
}

fn loads(program: kernel.Program, region: Region) bool {
    for (program.loads) |load| if (load.region.overlaps(region)) return true;
    return false;
}

fn overlapsAny(regions: []const Region, region: Region) bool {
    for (regions) |each| if (each.overlaps(region)) return true;
    return false;
}

fn keep(arena: Allocator, work: anytype) Allocator.Error!*@TypeOf(work) {
    return &(try arena.dupe(@TypeOf(work), &.{work}))[0];
}
