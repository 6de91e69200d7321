//! Joins a product of a few rows with the kernels on either side of it, where a dispatch costs more than their work.
//!
//! - An RMS norm that only such products read is worked out by each of them, as it stages its rows.
//! - A product that one program reads, through one or two views, moves into that program's kernel. Each position then
//!   sums the columns that it would have loaded. So a gate joins its two products, and RoPE or a cache's write its one.
//!
//! Neither changes a bit. Memory has been placed by now, so work moves only if what it reads stays as it is till then.

const std = @import("std");
const table = @import("../graph/table.zig");
const kernel = @import("../plan/kernel.zig");
const views = @import("../plan/views.zig");
const linear = @import("kernels/linear.zig");
const lowering = @import("lowering.zig");
const matmul = @import("kernels/matmul.zig");
const matvec = @import("kernels/matvec.zig");
const Launcher = @import("launcher.zig").Launcher;
const Traits = @import("traits.zig").Traits;
const Allocator = std.mem.Allocator;
const Kernel = kernel.Kernel;
const Region = kernel.Region;

/// Work moves no further than this many kernels, which keeps the pass linear.
const furthest = 24;

const Role = union(enum) {
    alone,
    /// Later kernels do its work.
    moved,
    stream: *matvec.Work,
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
        }
    }
};

pub fn form(arena: Allocator, traits: *const Traits, kernels: []const Kernel) Allocator.Error!Chained {
    const roles = try arena.alloc(Role, kernels.len);
    var has_streams = false;
    for (kernels, roles) |*one, *role| {
        const launcher: Launcher = .{ .traits = traits, .kernel = one };
        const work = switch (one.work) {
            .linear => |product| linear.streamed(&launcher, product),
            .matmul => |product| matmul.streamed(&launcher, product),
            else => null,
        };
        role.* = .alone;
        if (work == null or work.?.choices != null or !matvec.isOneLaunch(&launcher, work.?)) continue;
        role.* = .{ .stream = try keep(arena, work.?) };
        has_streams = true;
    }
    if (!has_streams) return .{ .kernels = kernels, .roles = roles };
    const copies = try arena.dupe(Kernel, kernels);
    const products = try arena.alloc([2]u32, kernels.len);
    for (products, 0..) |*pair, index| pair.* = @splat(@intCast(index));
    const pass: Pass = .{ .arena = arena, .traits = traits, .kernels = copies, .roles = roles, .products = products };
    for (0..kernels.len) |index| try pass.moveNorm(index);
    for (0..kernels.len) |index| try pass.moveProduct(index);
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

        var joined: Joined = .{};
        var sums: [table.limits.loads]?u8 = @splat(null);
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
            sums[nth] = joined.addSource(source, load.layout, work.tapCount() - 1) catch return null;
        }
        return .{ .work = work, .epilogue = try joined.finish(pass.arena, program, &sums) orelse return null };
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

/// A program that starts with a product's epilogue for each tap, and ends with the program that read them.
const Joined = struct {
    instructions: [table.limits.instructions]table.Instruction = undefined,
    instruction_count: u8 = 0,
    accesses: [table.limits.loads]kernel.Access = undefined,
    access_count: u8 = 0,

    const Error = error{CannotJoin};
    const Registers = [table.limits.instructions]u8;

    /// Gives the register of what a load of `view` would have found.
    fn addSource(joined: *Joined, source: kernel.Program, view: kernel.Layout, tap: u32) Error!u8 {
        const first_load = joined.access_count;
        for (source.loads) |load| {
            var seen = load;
            seen.layout = views.compose(view, load.layout) orelse return error.CannotJoin;
            _ = try joined.addLoad(seen);
        }
        var registers: Registers = undefined;
        for (source.instructions, 0..) |instruction, register| {
            var moved = instruction;
            if (moved.opcode == .position) return error.CannotJoin;
            if (moved.opcode == .result) moved.imm = tap;
            if (moved.opcode == .load or moved.opcode == .gather) moved.imm += first_load;
            registers[register] = try joined.add(moved, &registers);
        }
        const store = source.stores[0];
        if (store.to.dtype.size() >= 4) return registers[store.register];
        const class, const dtype = .{ store.to.dtype.class(), @backingInt(store.to.dtype) };
        return joined.add(.{ .opcode = .narrow, .class = class, .a = store.register, .imm = dtype }, &registers);
    }

    /// `sums` has a register for each load of `host` that is now a tap.
    fn finish(joined: *Joined, arena: Allocator, host: kernel.Program, sums: []const ?u8) !?kernel.Program {
        const registers = joined.addHost(host, sums) catch return null;
        const stores = try arena.dupe(kernel.Store, host.stores);
        for (stores) |*store| {
            store.register = registers[store.register];
            if (store.index) |*index| index.register = registers[index.register];
        }
        return .{
            .count = host.count,
            .instructions = try arena.dupe(table.Instruction, joined.instructions[0..joined.instruction_count]),
            .loads = try arena.dupe(kernel.Access, joined.accesses[0..joined.access_count]),
            .stores = stores,
        };
    }

    fn addHost(joined: *Joined, host: kernel.Program, sums: []const ?u8) Error!Registers {
        var places: [table.limits.loads]u8 = undefined;
        for (host.loads, 0..) |load, nth| if (sums[nth] == null) {
            places[nth] = try joined.addLoad(load);
        };
        var registers: Registers = undefined;
        for (host.instructions, 0..) |instruction, register| {
            var moved = instruction;
            if (moved.opcode == .load or moved.opcode == .gather) {
                if (sums[moved.imm]) |sum| {
                    registers[register] = if (moved.opcode == .load) sum else return error.CannotJoin;
                    continue;
                }
                moved.imm = places[moved.imm];
            }
            registers[register] = try joined.add(moved, &registers);
        }
        return registers;
    }

    /// `registers` says where the instruction's operands now are.
    fn add(joined: *Joined, instruction: table.Instruction, registers: *const Registers) Error!u8 {
        if (joined.instruction_count == joined.instructions.len) return error.CannotJoin;
        const added = &joined.instructions[joined.instruction_count];
        added.* = instruction;
        for (@constCast(added.operands())) |*operand| operand.* = registers[operand.*];
        joined.instruction_count += 1;
        return joined.instruction_count - 1;
    }

    fn addLoad(joined: *Joined, access: kernel.Access) Error!u8 {
        if (joined.access_count == joined.accesses.len) return error.CannotJoin;
        joined.accesses[joined.access_count] = access;
        joined.access_count += 1;
        return joined.access_count - 1;
    }
};

fn loads(program: kernel.Program, region: Region) bool {
    for (program.loads) |load| if (load.region.overlaps(region)) return true;
    return false;
}

fn overlapsAny(regions: []const Region, region: Region) bool {
    for (regions) |each| if (each.overlaps(region)) return true;
    return false;
}

fn keep(arena: Allocator, work: matvec.Work) Allocator.Error!*matvec.Work {
    return &(try arena.dupe(matvec.Work, &.{work}))[0];
}
