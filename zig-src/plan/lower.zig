//! Walks the schedule, giving each value its memory and each group its kernels.

const std = @import("std");
const graphs = @import("../graph/graph.zig");
const fusion = @import("fuse.zig");
const kernel = @import("kernel.zig");
const schedules = @import("schedule.zig");
const Arena = @import("arena.zig").Arena;
const Backend = @import("../backend.zig").Backend;
const Builder = @import("work.zig").Builder;
const Draft = @import("draft.zig").Draft;
const ValueId = graphs.ValueId;
const slots = kernel.slots;
const Error = std.mem.Allocator.Error;

/// A range of an assembled value, in which one of its parts is computed and so need not be copied.
const Home = struct { whole: ValueId, offset: u64 };

/// `temporary` may be freed on return; the plan lives in `lasting`.
pub fn lower(
    temporary: std.mem.Allocator,
    lasting: std.mem.Allocator,
    backend: Backend,
    graph: *const graphs.Graph,
    uses: []const u32,
    schedule: schedules.Schedule,
) Error!kernel.Plan {
    const first_arena_slot: u32 = @intCast(slots.first_input + graph.input_count + graph.outputs.len);
    const unplaced: kernel.Region = .{ .slot = first_arena_slot, .offset = 0, .bytes = 0 };
    var pass: Pass = .{
        .temporary = temporary,
        .lasting = lasting,
        .backend = backend,
        .graph = graph,
        .uses = uses,
        .regions = try fusion.filled(kernel.Region, temporary, graph.values.len, unplaced),
        .readers_left = try fusion.filled(u32, temporary, graph.values.len, 0),
        .homes = try fusion.filled(?Home, temporary, graph.values.len, null),
        .arena = .{ .allocator = temporary, .first_slot = first_arena_slot, .largest_block = backend.largest_allocation },
    };
    for (0..graph.input_count) |input| pass.pin(@intCast(input), input);
    for (graph.outputs, graph.input_count..) |output, slot| pass.pin(output.source.value, slot);
    for (graph.writes, schedule.in_place) |write, in_place| {
        if (in_place) pass.pin(write.contents.source.value, write.input) else pass.readers_left[write.contents.source.value] += 1;
    }
    for (schedule.steps) |step| for (step.reads) |value| {
        pass.readers_left[value] += 1;
    };

    for (schedule.steps) |step| pass.findHomes(step.group);
    for (graph.values, pass.regions, pass.readers_left, pass.homes) |value, region, readers, home| {
        if (pass.arena.holds(region) and readers > 0 and home == null) try pass.arena.expect(value.bytes());
    }

    for (schedule.steps) |step| try pass.lowerStep(step);
    for (graph.writes, schedule.in_place) |*write, in_place| {
        if (!in_place) try pass.copy(&.{}, &write.contents, write.input, .contiguous(write.contents.count()));
    }
    return .{
        .kernels = try lasting.dupe(kernel.Kernel, pass.kernels.items),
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
    regions: []kernel.Region,
    readers_left: []u32,
    homes: []?Home,
    arena: Arena,
    kernels: std.ArrayList(kernel.Kernel) = .empty,
    /// The arena values that the current step makes.
    made: std.ArrayList(ValueId) = .empty,
    /// The values whose memory the current step's results took over.
    inherited: std.ArrayList(ValueId) = .empty,

    fn pin(pass: *Pass, value: ValueId, nth_slot: usize) void {
        pass.regions[value] = .{ .slot = @intCast(slots.first_input + nth_slot), .offset = 0, .bytes = pass.graph.values[value].bytes() };
    }

    fn findHomes(pass: *Pass, group: *const fusion.Group) void {
        const node = &pass.graph.nodes[group.anchor orelse return];
        if (node.op != .assemble or pass.newBuilder().isState(pass.regions[node.result])) return;
        var end: u64 = 0;
        for (node.op.assemble.places) |*where| {
            if (where.start != end or !where.merged().isContiguous()) return;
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
            const home = pass.homes[outermost] orelse break try pass.giveMemory(outermost, if (outermost == value) heir_of else null);
            offset += home.offset;
            outermost = home.whole;
        }
        const whole = pass.regions[outermost];
        var part = value;
        while (part != outermost) : (part = pass.homes[part].?.whole) {
            pass.regions[part] = .{ .slot = whole.slot, .offset = whole.offset + offset, .bytes = pass.graph.values[part].bytes() };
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
            const same_size = dying.count == pass.graph.values[value].count and dying.bytes() == pass.graph.values[value].bytes();
            if (same_size and step.group.canOverwrite(pass.graph, id)) return id;
        }
        return null;
    }

    fn lowerStep(pass: *Pass, step: schedules.Step) Error!void {
        pass.made.clearRetainingCapacity();
        pass.inherited.clearRetainingCapacity();
        const node = &pass.graph.nodes[step.group.anchor orelse step.group.nodes[0]];
        if (node.hasEpilogue()) try pass.lowerWithEpilogue(step, node) else try pass.lowerDirect(step.group, node);

        for (step.reads) |value| {
            pass.readers_left[value] -= 1;
            if (!pass.isInherited(value)) try pass.freeIfDead(value);
        }
        for (pass.made.items) |value| try pass.freeIfDead(value);
    }

    fn freeIfDead(pass: *Pass, first: ValueId) Error!void {
        var value = first;
        while (pass.readers_left[value] == 0) {
            const region = pass.regions[value];
            const home = pass.homes[value] orelse return if (pass.arena.holds(region)) pass.arena.give(region);
            value = home.whole;
            pass.readers_left[value] -= 1;
        }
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
        var stores: std.ArrayList(kernel.Store) = .empty;
        for (draft.defined()) |definition| {
            if (!fusion.isStored(definition, pass.uses)) continue;
            try pass.place(definition.value, pass.dyingLoad(step, definition.value));
            try stores.append(pass.temporary, try builder.store(definition.register, definition.value, .contiguous(count)));
        }
        const epilogue = try builder.program(&draft, count, stores.items);

        const work: kernel.Work = if (node.op == .map) .map else if (node.op == .reduce) reduce: {
            _ = pass.draftPrologue(&draft, group.prologues[0].nodes.items, &node.operands[0]);
            const prologue = try builder.program(&draft, node.operands[0].count(), &.{});
            break :reduce .{ .reduce = .{ .kind = node.op.reduce.kind, .axis = node.op.reduce.axis, .prologue = prologue } };
        } else try builder.work(node);
        try pass.emit(&builder, work, epilogue);
    }

    fn lowerDirect(pass: *Pass, group: *const fusion.Group, node: *const graphs.Node) Error!void {
        for (0..node.resultCount()) |nth| try pass.place(@intCast(node.result + nth), null);
        if (node.op == .assemble) {
            for (group.prologues, node.operands, node.op.assemble.places) |prologue, *part, where| {
                const home = pass.homes[part.value() orelse node.result];
                const is_there = home != null and home.?.whole == node.result and home.?.offset == @as(u64, where.start) * part.dtype.size();
                if (!is_there) try pass.copy(prologue.nodes.items, part, node.result, where);
            }
            return;
        }
        if (node.op == .scatter) {
            const base = &node.operands[0];
            const in_place = if (base.value()) |id| pass.regions[id].overlaps(pass.regions[node.result]) else false;
            if (!in_place) try pass.copy(&.{}, base, node.result, .contiguous(base.count()));
        }
        var builder = pass.newBuilder();
        try pass.emit(&builder, try builder.work(node), .{});
    }

    /// Fusion has kept room for the maps and the operand.
    fn draftPrologue(pass: *const Pass, draft: *Draft, last_first: []const fusion.NodeId, operand: *const graphs.Operand) u8 {
        draft.* = .{ .graph = pass.graph };
        var nodes = std.mem.reverseIterator(last_first);
        while (nodes.next()) |id| draft.add(&pass.graph.nodes[id]) catch unreachable;
        return draft.finishWith(operand) catch unreachable;
    }

    fn copy(pass: *Pass, prologue: []const fusion.NodeId, source: *const graphs.Operand, to: ValueId, where: kernel.Layout) Error!void {
        var builder = pass.newBuilder();
        var draft: Draft = undefined;
        const store = try builder.store(pass.draftPrologue(&draft, prologue, source), to, where);
        try pass.emit(&builder, .map, try builder.program(&draft, source.count(), &.{store}));
    }

    fn emit(pass: *Pass, builder: *Builder, work: kernel.Work, epilogue: kernel.Program) Error!void {
        var built: kernel.Kernel = .{ .work = work, .epilogue = epilogue };
        const scratch_bytes = pass.backend.vtable.scratchBytes(pass.backend.state, &built);
        if (scratch_bytes > 0) {
            built.scratch = try builder.write(try pass.arena.take(scratch_bytes));
            try pass.arena.give(built.scratch);
        }
        built.reads = builder.reads.items;
        built.writes = builder.writes.items;
        try pass.kernels.append(pass.temporary, built);
    }
};
