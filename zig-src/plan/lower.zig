//! Walks the schedule, giving each value its memory and each group its kernels.

const std = @import("std");
const graphs = @import("../graph/graph.zig");
const fusion = @import("fuse.zig");
const kernel = @import("kernel.zig");
const limits = @import("../graph/table.zig").limits;
const loops = @import("loop.zig");
const schedules = @import("schedule.zig");
const views = @import("views.zig");
const Arena = @import("arena.zig").Arena;
const Backend = @import("../backend.zig").Backend;
const Builder = @import("work.zig").Builder;
const Draft = @import("draft.zig").Draft;
const ValueId = graphs.ValueId;
const slots = kernel.slots;
const Error = std.mem.Allocator.Error;

/// A range of an assembled value, in which one of its parts is computed and so need not be copied.
const Home = struct { whole: ValueId, offset: u64 };

/// Reusing a region makes a kernel wait for the last one that used it. So where kernels overlap, a region too small to
/// keep the device busy rests for some kernels first, and products that share an input can run side by side.
const resting_bytes = 1 << 20;
const resting_kernels = 6;

const Resting = struct { region: kernel.Region, since: usize };

/// Elements to store in a place of a larger value, and the maps that compute them, last first.
const Part = struct {
    maps: []const fusion.NodeId = &.{},
    source: *const graphs.Operand,
    place: kernel.Layout,

    fn of(prologue: fusion.Prologue, source: *const graphs.Operand, place: kernel.Layout) Part {
        return .{ .maps = prologue.nodes.items, .source = source, .place = place };
    }
};

/// `temporary` may be freed on return; the plan lives in `lasting`.
pub fn lower(
    temporary: std.mem.Allocator,
    lasting: std.mem.Allocator,
    backend: Backend,
    graph: *const graphs.Graph,
    uses: []const u32,
    schedule: schedules.Schedule,
    fuses_loops: bool,
) Error!kernel.Plan {
    const first_arena_slot: u32 = @intCast(slots.first_input + graph.input_count + graph.outputs.len);
    const unplaced: kernel.Region = .{ .slot = first_arena_slot, .offset = 0, .bytes = 0 };
    var pass: Pass = .{
        .temporary = temporary,
        .lasting = lasting,
        .backend = backend,
        .graph = graph,
        .uses = uses,
        .fuses_loops = fuses_loops,
        .regions = try fusion.filled(kernel.Region, temporary, graph.values.len, unplaced),
        .readers_left = try fusion.filled(u32, temporary, graph.values.len, 0),
        .homes = try fusion.filled(?Home, temporary, graph.values.len, null),
        .sole_store_of = try fusion.filled(?u32, temporary, graph.values.len, null),
        .arena = .{
            .allocator = temporary,
            .first_slot = first_arena_slot,
            .largest_block = backend.largest_allocation,
        },
    };
    for (0..graph.input_count) |input| pass.pin(@intCast(input), input);
    for (graph.outputs, graph.input_count..) |output, slot| pass.pin(output.source.value, slot);
    for (graph.writes, schedule.in_place) |write, in_place| {
        if (in_place) pass.pin(
            write.contents.source.value,
            write.input,
        ) else pass.readers_left[write.contents.source.value] += 1;
    }
    for (schedule.steps) |step| for (step.reads) |value| {
        pass.readers_left[value] += 1;
    };

    for (schedule.steps) |step| pass.findHomes(step.group);
    for (graph.values, pass.regions, pass.readers_left, pass.homes) |value, region, readers, home| {
        if (pass.arena.holds(region) and readers > 0 and home == null) try pass.arena.expect(value.bytes());
    }

    // Kernels are large, so they are built where they will stay.
    var most_kernels = graph.writes.len - std.mem.countScalar(bool, schedule.in_place, true);
    for (schedule.steps) |step| most_kernels += pass.mostKernels(step.group);
    pass.kernels = try .initCapacity(lasting, most_kernels);
    for (schedule.steps) |step| try pass.lowerStep(step);
    for (graph.writes, schedule.in_place) |*write, in_place| {
        if (!in_place) try pass.copy(&write.contents, write.input);
    }
    return .{
        .kernels = pass.kernels.items,
        .slot_count = @intCast(first_arena_slot + pass.arena.blocks.items.len),
        .feed_words = 2 * graph.feed_count,
        .arena_blocks = try lasting.dupe(u64, pass.arena.blocks.items),
    };
}

const Pass = struct {
    temporary: std.mem.Allocator,
    lasting: std.mem.Allocator,
    backend: Backend,
    graph: *const graphs.Graph,
    uses: []const u32,
    fuses_loops: bool,
    regions: []kernel.Region,
    readers_left: []u32,
    homes: []?Home,
    /// For each intermediate, the kernel that stores nothing else.
    sole_store_of: []?u32,
    arena: Arena,
    kernels: std.ArrayList(kernel.Kernel) = .empty,
    /// The arena values that the current step makes.
    made: std.ArrayList(ValueId) = .empty,
    /// The values whose memory the current step's results took over.
    inherited: std.ArrayList(ValueId) = .empty,
    resting: std.Deque(Resting) = .empty,

    fn pin(pass: *Pass, value: ValueId, nth_slot: usize) void {
        pass.regions[value] = .{
            .slot = @intCast(slots.first_input + nth_slot),
            .offset = 0,
            .bytes = pass.graph.values[value].bytes(),
        };
    }

    /// An assembly may take a kernel for each part, a scatter one more to copy its base, a loop one for each carry.
    fn mostKernels(pass: *const Pass, group: *const fusion.Group) usize {
        const node = &pass.graph.nodes[group.anchor orelse return 1];
        if (node.op == .loop) return 1 + node.op.loop.entries.len;
        return if (node.op == .assemble) node.operands.len else if (node.op == .scatter) 2 + group.prologues.len else 1;
    }

    fn findHomes(pass: *Pass, group: *const fusion.Group) void {
        const node = &pass.graph.nodes[group.anchor orelse return];
        if (node.op != .assemble or pass.newBuilder().isState(pass.regions[node.result])) return;
        var end: u64 = 0;
        for (node.op.assemble.places) |*where| {
            if (where.start != end or !where.isRowMajor()) return;
            end += where.count();
        }
        for (node.operands, node.op.assemble.places, group.prologues) |*part, where, prologue| {
            const id = pass.graph.identity(part) orelse continue;
            const offset = @as(u64, where.start) * part.dtype.size();
            // A kernel may treat the rest of its last 64 bytes as padding.
            if ((offset | pass.graph.values[id].bytes()) % 64 != 0 or prologue.nodes.items.len > 0) continue;
            if (!pass.arena.holds(pass.regions[id]) or pass.homes[id] != null) continue;
            pass.homes[id] = .{ .whole = node.result, .offset = offset };
            pass.readers_left[node.result] += 1;
        }
    }

    fn place(pass: *Pass, value: ValueId, heir_of: ?ValueId) Error!void {
        // Homes nest as deeply as a loop of concatenations is long, so nothing recurses over them.
        var outermost = value;
        var offset: u64 = 0;
        while (pass.regions[outermost].bytes == 0) {
            const home = pass.homes[outermost] orelse
                break try pass.giveMemory(outermost, if (outermost == value) heir_of else null);
            offset += home.offset;
            outermost = home.whole;
        }
        const whole = pass.regions[outermost];
        var part = value;
        while (part != outermost) : (part = pass.homes[part].?.whole) {
            pass.regions[part] = .{
                .slot = whole.slot,
                .offset = whole.offset + offset,
                .bytes = pass.graph.values[part].bytes(),
            };
            offset -= pass.homes[part].?.offset;
        }
    }

    fn giveMemory(pass: *Pass, value: ValueId, heir_of: ?ValueId) Error!void {
        const bytes = pass.graph.values[value].bytes();
        pass.regions[value] = if (heir_of) |dying| pass.regions[dying] else try pass.arena.take(bytes);
        try pass.made.append(pass.temporary, value);
        if (heir_of) |dying| try pass.inherited.append(pass.temporary, dying);
    }

    fn isInherited(pass: *const Pass, value: ValueId) bool {
        return std.mem.findScalar(ValueId, pass.inherited.items, value) != null;
    }

    /// A value that the group reads for the last time, position for position. Its memory is warm.
    fn dyingLoad(pass: *const Pass, step: schedules.Step, value: ValueId) ?ValueId {
        for (step.reads) |id| {
            const dying = pass.graph.values[id];
            if (!pass.arena.holds(pass.regions[id]) or pass.readers_left[id] != 1 or pass.isInherited(id)) continue;
            if (pass.homes[id] != null) continue;
            const same_size = dying.count == pass.graph.values[value].count and
                dying.bytes() == pass.graph.values[value].bytes();
            if (same_size and step.group.canOverwrite(pass.graph, id)) return id;
        }
        return null;
    }

    fn lowerStep(pass: *Pass, step: schedules.Step) Error!void {
        pass.made.clearRetainingCapacity();
        pass.inherited.clearRetainingCapacity();
        while (pass.resting.front()) |oldest| {
            if (pass.kernels.items.len < oldest.since + resting_kernels) break;
            try pass.arena.give(pass.resting.popFront().?.region);
        }
        const node = &pass.graph.nodes[step.group.anchor orelse step.group.nodes[0]];
        if (node.hasEpilogue()) try pass.lowerWithEpilogue(step, node) else try pass.lowerDirect(step.group, node);

        for (step.reads) |value| {
            pass.readers_left[value] -= 1;
            if (pass.sole_store_of[value]) |index| if (pass.readers_left[value] == 0) {
                pass.kernels.items[index].last_reader = @intCast(pass.kernels.items.len - 1);
            };
            if (!pass.isInherited(value)) try pass.freeIfDead(value);
        }
        for (pass.made.items) |value| try pass.freeIfDead(value);
    }

    fn freeIfDead(pass: *Pass, first: ValueId) Error!void {
        var value = first;
        while (pass.readers_left[value] == 0) {
            const region = pass.regions[value];
            const home = pass.homes[value] orelse return if (pass.arena.holds(region)) pass.give(region);
            value = home.whole;
            pass.readers_left[value] -= 1;
        }
    }

    fn give(pass: *Pass, region: kernel.Region) Error!void {
        if (!pass.backend.overlaps_kernels or region.bytes > resting_bytes) return pass.arena.give(region);
        try pass.resting.pushBack(pass.temporary, .{ .region = region, .since = pass.kernels.items.len });
    }

    fn newBuilder(pass: *const Pass) Builder {
        return .{ .allocator = pass.lasting, .graph = pass.graph, .regions = pass.regions };
    }

    fn lowerWithEpilogue(pass: *Pass, step: schedules.Step, node: *const graphs.Node) Error!void {
        const group = step.group;
        var builder = pass.newBuilder();
        var draft: Draft = .{ .graph = pass.graph };
        group.draft(pass.graph, &draft) catch unreachable; // Fusion has tried it.
        const count = pass.graph.values[node.result].count;
        var buffer: [limits.stores]kernel.Store = undefined;
        var stores: std.ArrayList(kernel.Store) = .initBuffer(&buffer);
        var last_stored = node.result;
        for (draft.defined()) |definition| {
            if (!fusion.isStored(definition, pass.uses)) continue;
            last_stored = definition.value;
            try pass.place(definition.value, pass.dyingLoad(step, definition.value));
            stores.appendAssumeCapacity(try builder.store(definition.register, definition.value, .contiguous(count)));
        }
        if (stores.items.len == 1 and pass.arena.holds(pass.regions[last_stored]) and pass.homes[last_stored] == null) {
            pass.sole_store_of[last_stored] = @intCast(pass.kernels.items.len);
        }
        var epilogue = try builder.program(&draft, count, stores.items);
        if (node.spreads) epilogue.spread = node.op.reduce.axis.size;
        try pass.emit(&builder, if (node.op == .map) .map else try pass.workOf(&builder, group, node), epilogue);
    }

    fn workOf(pass: *Pass, builder: *Builder, group: *const fusion.Group, node: *const graphs.Node) Error!kernel.Work {
        const maps = if (group.prologues.len > 0) group.prologues[group.prologues.len - 1].nodes.items else &.{};
        if (node.op != .reduce and maps.len == 0) return builder.work(node);
        const operand = &node.operands[node.operands.len - 1];
        var draft: Draft = .{ .graph = pass.graph };
        // Fusion has kept room for the maps and the operand.
        draft.addPrologue(maps) catch unreachable;
        _ = draft.finishWith(operand) catch unreachable;
        builder.prologue = try builder.program(&draft, operand.count(), &.{});
        if (node.op != .reduce) return builder.work(node);
        const reduce = node.op.reduce;
        return .{ .reduce = .{ .kind = reduce.kind, .axis = reduce.axis, .prologue = builder.prologue.? } };
    }

    fn lowerDirect(pass: *Pass, group: *const fusion.Group, node: *const graphs.Node) Error!void {
        for (0..node.resultCount()) |nth| try pass.place(@intCast(node.result + nth), null);
        if (node.op == .assemble) return pass.lowerAssembly(group, node);
        if (node.op == .loop) return pass.lowerLoop(node);
        if (node.op == .scatter) {
            const base = &node.operands[0];
            const in_place = if (base.value()) |id| pass.regions[id].overlaps(pass.regions[node.result]) else false;
            if (!in_place) try pass.copy(base, node.result);
            if (group.assembly) |id| return pass.lowerAssembly(group, &pass.graph.nodes[id]);
            if (group.prologues.len > 0 and group.prologues[2].nodes.items.len > 0) {
                const whole: Part = .of(group.prologues[2], &node.operands[2], .contiguous(node.operands[2].count()));
                return pass.storeParts(&.{whole}, node.result, node);
            }
        }
        var builder = pass.newBuilder();
        try pass.emit(&builder, try pass.workOf(&builder, group, node), .{});
    }

    fn lowerLoop(pass: *Pass, node: *const graphs.Node) Error!void {
        for (node.operands[0..node.op.loop.entries.len], 0..) |*first, carry| {
            const whole: Part = .{ .source = first, .place = loops.firstPlace(node, carry) };
            try pass.storeParts(&.{whole}, @intCast(node.result + carry), null);
        }
        const planOf = @import("compile.zig").planOf;
        _, const body = try planOf(pass.temporary, pass.lasting, pass.backend, node.body.?, pass.fuses_loops);
        const arena = try pass.temporary.alloc(kernel.Region, body.arena_blocks.len);
        for (arena, body.arena_blocks) |*region, bytes| region.* = try pass.arena.take(bytes);
        pass.kernels.appendAssumeCapacity(try loops.kernelOf(pass.lasting, node, body, pass.regions, arena));
        for (arena) |region| try pass.give(region);
    }

    fn lowerAssembly(pass: *Pass, group: *const fusion.Group, node: *const graphs.Node) Error!void {
        var parts: std.ArrayList(Part) = .empty;
        for (group.prologues, node.operands, node.op.assemble.places) |prologue, *part, where| {
            const home = pass.homes[part.value() orelse node.result];
            const offset = @as(u64, where.start) * part.dtype.size();
            const is_there = home != null and home.?.whole == node.result and home.?.offset == offset;
            if (!is_there) try parts.append(pass.temporary, .of(prologue, part, where));
        }
        const anchor = &pass.graph.nodes[group.anchor.?];
        // Parts of one size share kernels. Others may overlap, and are stored in order.
        var runs = std.mem.window(Part, parts.items, limits.stores, limits.stores);
        if (!views.areEvenParts(node.op.assemble.places)) runs = std.mem.window(Part, parts.items, 1, 1);
        while (runs.next()) |run| try pass.storeParts(run, anchor.result, if (anchor.op == .scatter) anchor else null);
    }

    fn copy(pass: *Pass, source: *const graphs.Operand, to: ValueId) Error!void {
        try pass.storeParts(&.{.{ .source = source, .place = .contiguous(source.count()) }}, to, null);
    }

    /// As one map if they fit, as a single part always does. With a `scatter`, the places are of its source.
    fn storeParts(pass: *Pass, parts: []const Part, to: ValueId, scatter: ?*const graphs.Node) Error!void {
        if (parts.len == 0) return;
        var builder = pass.newBuilder();
        const program = pass.programOf(&builder, parts, to, scatter) catch |problem| switch (problem) {
            error.OutOfMemory => |other| return other,
            error.TooLarge => {
                try pass.storeParts(parts[0 .. parts.len / 2], to, scatter);
                return pass.storeParts(parts[parts.len / 2 ..], to, scatter);
            },
        };
        try pass.emit(&builder, .map, program);
    }

    fn programOf(
        pass: *Pass,
        builder: *Builder,
        parts: []const Part,
        to: ValueId,
        scatter: ?*const graphs.Node,
    ) !kernel.Program {
        var draft: Draft = .{ .graph = pass.graph };
        var stores: [limits.stores]kernel.Store = undefined;
        for (parts, stores[0..parts.len]) |part, *store| {
            try draft.addPrologue(part.maps);
            const register = try draft.read(part.source, null);
            store.* = if (scatter) |node| indexed: {
                const moved = fusion.scatteredPart(node, part.place).?;
                const index = try draft.read(&moved.indices, null);
                break :indexed try builder.indexedStore(register, node, moved.place, index);
            } else try builder.store(register, to, part.place);
        }
        return builder.program(&draft, parts[0].source.count(), stores[0..parts.len]);
    }

    fn emit(pass: *Pass, builder: *Builder, work: kernel.Work, epilogue: kernel.Program) Error!void {
        var built: kernel.Kernel = .{ .work = work, .epilogue = epilogue };
        const scratch_bytes = pass.backend.vtable.scratchBytes(pass.backend.state, &built);
        if (scratch_bytes > 0) {
            built.scratch = try builder.write(try pass.arena.take(scratch_bytes));
            try pass.give(built.scratch);
        }
        built.reads, built.writes = try builder.regionsTouched();
        pass.kernels.appendAssumeCapacity(built);
    }
};
