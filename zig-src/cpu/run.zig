//! Runs a plan's kernels in turn, and a loop's body at every step.

const std = @import("std");
const Binding = @import("../backend.zig").Binding;
const Memory = @import("../backend.zig").Memory;
const kernel = @import("../plan/kernel.zig");
const sync = @import("../system/sync.zig");
const Device = @import("device.zig").Device;
const Mode = @import("float_mode.zig").Mode;
const interface = @import("interface.zig");
const loop_rows = @import("loop_rows.zig");
const weights = @import("weights.zig");
const first_input = kernel.slots.first_input;

/// A plan, or the body of one of its loops.
pub const Ready = struct {
    plan: *const kernel.Plan,
    prepared: *const interface.Prepared,
    /// For each kernel.
    uses: []const weights.Use,
    /// For each loop, in order.
    bodies: []const Body,
};

pub const Body = struct {
    ready: Ready,
    bindings: []Binding,
    /// For each port.
    is_steady: []const bool,
    /// For each kernel.
    copies: []Copy,
    rows: ?loop_rows.Rows,

    pub fn init(arena: std.mem.Allocator, loop: *const kernel.Loop, ready: Ready) !Body {
        const is_steady = try arena.alloc(bool, loop.ports.len);
        for (is_steady, 0..) |*each, port| each.* = loop_rows.isSteady(loop, port);
        const may_share = loop.steps >= weights.worthwhile_uses and loop.body.slot_count <= Shares.max_slots;
        return .{
            .ready = ready,
            .bindings = try arena.alloc(Binding, loop.body.slot_count),
            .is_steady = is_steady,
            .copies = try arena.alloc(Copy, loop.body.kernels.len),
            .rows = if (may_share) loop_rows.find(loop) else null,
        };
    }
};

/// The packed weights of one kernel of a running loop. Its first step makes them.
const Copy = struct {
    key: interface.PackedKey = undefined,
    data: ?[*]f32 = null,
    /// Set if they last only as long as the loop runs.
    memory: ?Memory = null,
};

/// Whether a kernel takes subnormals for zero. A product would be slowed by each of them many times over, and what
/// decays in a loop stays among them for many steps. Rounding rows to integers relies on them.
fn flushes(work: *const kernel.Work, is_in_loop: bool) bool {
    return switch (work.*) {
        .matmul, .expert_grad, .conv, .conv_input_grad, .conv_kernel_grad, .attention, .attention_grad, .loop => true,
        .linear => |product| product.weights == .floats,
        .quantize, .byte_product => false,
        else => is_in_loop,
    };
}

/// One pass over the kernels.
pub const Run = struct {
    device: *Device,
    ready: *const Ready,
    bindings: []const Binding,
    feeds: [*]const u32,
    /// That of the thread as it was found.
    mode: Mode,
    is_in_loop: bool = false,
    /// Only in a loop of many steps.
    copies: []Copy = &.{},
    /// The running kernel.
    index: usize = 0,
    /// Stands in for a missing stamp on its weights.
    local_stamp: u64 = 0,

    pub fn all(run: *Run, nanoseconds: ?[]u64) void {
        const device = run.device;
        var host = run.newHost();
        const first_serial = device.serial;
        device.serial += run.ready.uses.len;
        var next_body = run.ready.bodies.ptr;
        for (run.ready.uses, run.ready.plan.kernels, 0..) |use, *each, index| {
            run.index = index;
            // The runtime's stamps count up from 0, so these count down from the top.
            run.local_stamp = if (use.version) |version| ~(first_serial + version) else 0;
            host.may_copy = use.may_copy;
            device.pool.foresee(if (use.next_streamed) |region| .{
                .address = run.bindings[region.slot].memory.address + region.offset,
                .bytes = region.bytes,
            } else .{});
            host.serial = first_serial + index + 1;
            const start = if (nanoseconds != null) sync.now() else 0;
            const mode = if (flushes(&each.work, run.is_in_loop)) run.mode.flushing() else run.mode;
            host.mode = if (run.is_in_loop) mode else run.mode;
            host.is_flushing = mode != host.mode;
            if (mode != run.resting()) mode.enter();
            if (each.work == .loop) {
                run.repeat(&each.work.loop, &next_body[0], host.serial);
                next_body += 1;
            } else device.kernels.run(run.ready.prepared, index, &host);
            if (mode != run.resting()) run.resting().enter();
            if (nanoseconds) |times| times[index] = sync.now() - start;
        }
    }

    /// The thread's mode between kernels.
    fn resting(run: *const Run) Mode {
        return if (run.is_in_loop) run.mode.flushing() else run.mode;
    }

    fn newHost(run: *Run) interface.Host {
        return .{
            .state = run,
            .bindings = run.bindings.ptr,
            .first_arena_slot = run.ready.plan.firstArenaSlot(),
            .feeds = run.feeds,
            .serial = undefined,
            .threads = run.device.pool.members.len,
            .level = run.device.level,
            .may_copy = undefined,
            .mode = run.resting(),
            .workspace = run.device.pool.members[0].workspace,
            .parallel = parallel,
            .packedCopy = packedCopy,
        };
    }

    fn repeat(outer: *const Run, loop: *const kernel.Loop, body: *const Body, serial: u64) void {
        @memset(body.bindings[0..first_input], outer.bindings[kernel.slots.fault]);
        for (body.bindings[first_input..], loop.ports, body.is_steady) |*binding, port, is_steady| {
            binding.* = outer.bindings[port.slot];
            // The heap keeps packed copies for whole allocations that stay as they are, and no owner means none.
            const is_whole = port.offset == 0 and port.slot < outer.ready.plan.firstArenaSlot();
            if (!is_steady or !is_whole) binding.memory.owner = 0;
            if (!is_steady) binding.stamp = 0;
            if (is_steady and binding.stamp == 0 and loop.steps >= weights.worthwhile_uses) {
                binding.stamp, binding.memory.owner = .{ ~serial, 0 };
            }
        }
        @memset(body.copies, .{});
        defer for (body.copies) |copy| if (copy.memory) |memory| outer.device.heap.release(memory);
        var step: Run = .{
            .device = outer.device,
            .ready = &body.ready,
            .bindings = body.bindings,
            .feeds = outer.feeds,
            .mode = outer.mode,
            .is_in_loop = true,
            .copies = if (loop.steps >= weights.worthwhile_uses) body.copies else &.{},
        };
        for (0..loop.steps) |done| {
            if (done == 1) if (body.rows) |*rows| if (Shares.finish(loop, rows, outer.bindings, &step)) return;
            movePorts(loop, outer.bindings, body.bindings[first_input..], done);
            step.all(null);
        }
    }

    fn parallel(state: *anyopaque, count: usize, task: interface.Task, context: *const anyopaque) callconv(.c) void {
        const run: *Run = @ptrCast(@alignCast(state));
        run.device.pool.run(count, task, context);
    }

    fn packedCopy(
        state: *anyopaque,
        of: *const Binding,
        key: *const interface.PackedKey,
        bytes: usize,
        earlier_uses: u8,
    ) callconv(.c) interface.Packed {
        const run: *Run = @ptrCast(@alignCast(state));
        const heap = &run.device.heap;
        if (run.copies.len > 0 and run.copies[run.index].data != null) return madeCopy(state, of, key, bytes, 0);
        const stamped: Binding = .{ .memory = of.memory, .stamp = if (of.stamp != 0) of.stamp else run.local_stamp };
        var found: interface.Packed = .{};
        if (of.memory.owner != 0) found = heap.packedCopy(stamped, key.*, bytes, earlier_uses);
        if (run.copies.len == 0 or of.stamp == 0) return found;
        const memory = if (found.data == null) heap.allocateCopy(bytes) else null;
        if (memory) |own| found.data = @ptrFromInt(own.address);
        run.copies[run.index] = .{ .key = key.*, .data = found.data, .memory = memory };
        return found;
    }

    /// It changes nothing, so any thread may call it.
    fn madeCopy(
        state: *anyopaque,
        _: *const Binding,
        key: *const interface.PackedKey,
        _: usize,
        _: u8,
    ) callconv(.c) interface.Packed {
        const run: *const Run = @ptrCast(@alignCast(state));
        const copy = &run.copies[run.index];
        const is_made = copy.data != null and std.mem.eql(u64, &copy.key, key);
        return if (is_made) .{ .data = copy.data, .filled = true } else .{};
    }
};

fn movePorts(loop: *const kernel.Loop, outer: []const Binding, ported: []Binding, done: usize) void {
    for (ported, loop.ports[0..ported.len]) |*binding, port| {
        binding.memory.address = outer[port.slot].memory.address + loop.offsetOf(port, done);
    }
}

/// A loop's steps after the first, with each thread taking rows of its own through all of them. Kernels still choose
/// their methods by the whole batch, so the bits are those of any other way to share the work.
const Shares = struct {
    loop: *const kernel.Loop,
    rows: *const loop_rows.Rows,
    outer: []const Binding,
    first_step: *const Run,
    count: usize,
    /// Threads are at different kernels, which may use the same part of the arena for different values. So each has
    /// an arena of its own, this far apart.
    arenas: Memory = .{ .address = 0, .bytes = 0 },
    arena_pitch: u64,
    first_serial: u64,

    const max_slots = 64;
    /// Weights of this size stay in the L2 cache, beside a band's other operands.
    const cached_bytes = 1 << 20;
    const band_rows = 48;
    /// With this many rows for each thread, even weights that come from further away keep it busy.
    const ample_rows = 16;
    /// About ten microseconds' worth. Less is not worth another thread, and more is not worth leaving one idle.
    const thread_operations = 1 << 19;
    const max_arena_bytes = 64 << 20;

    /// False, with nothing done, if the threads had better share each kernel.
    fn finish(
        loop: *const kernel.Loop,
        rows: *const loop_rows.Rows,
        outer: []const Binding,
        first_step: *const Run,
    ) bool {
        const device = first_step.device;
        const threads = device.pool.members.len;
        const count = @max(1, @min(threads, rows.count, rows.operations *| loop.steps / thread_operations));
        const each = rows.count / threads;
        if (each == 0 and rows.operations / count > thread_operations) return false;
        if (each < ample_rows and rows.weight_bytes > cached_bytes / 4 * std.math.clamp(each, 1, 4)) return false;
        var shares: Shares = .{
            .loop = loop,
            .rows = rows,
            .outer = outer,
            .first_step = first_step,
            .count = count,
            .arena_pitch = 0,
            .first_serial = device.serial,
        };
        for (loop.body.arena_blocks) |bytes| shares.arena_pitch += std.mem.alignForward(u64, bytes, 64);
        if (count * shares.arena_pitch > max_arena_bytes) return false;
        if (shares.arena_pitch > 0) {
            shares.arenas = device.heap.allocateCopy(count * shares.arena_pitch) orelse return false;
        }
        defer if (shares.arena_pitch > 0) device.heap.release(shares.arenas);
        device.serial += @as(u64, loop.steps) * loop.body.kernels.len * rows.count;
        if (count == 1) take(&shares, 0, device.pool.members[0].workspace) else device.pool.run(count, take, &shares);
        return true;
    }

    fn take(context: *const anyopaque, index: usize, workspace: *anyopaque) callconv(.c) void {
        const shares: *const Shares = @ptrCast(@alignCast(context));
        const body, const total: usize = .{ shares.loop.body, shares.rows.count };
        var buffer: [max_slots]Binding = undefined;
        const bindings = buffer[0..body.slot_count];
        @memcpy(bindings, shares.first_step.bindings);
        var address = shares.arenas.address + index * shares.arena_pitch;
        for (bindings[body.firstArenaSlot()..], body.arena_blocks) |*block, bytes| {
            block.memory.address = address;
            address += std.mem.alignForward(u64, bytes, 64);
        }
        const first = total * index / shares.count;
        const count = total * (index + 1) / shares.count - first;
        const bands = if (shares.rows.weight_bytes > cached_bytes) 1 else (count + band_rows - 1) / band_rows;
        for (0..bands) |band| {
            const from, const to = .{ first + count * band / bands, first + count * (band + 1) / bands };
            shares.runSteps(bindings, .{ .first = from, .count = to - from, .total = total }, workspace);
        }
    }

    fn runSteps(shares: *const Shares, bindings: []Binding, share: interface.Share, workspace: *anyopaque) void {
        const loop = shares.loop;
        var run = shares.first_step.*;
        run.bindings = bindings;
        var upcoming: interface.Upcoming = .{};
        var host = run.newHost();
        host.threads, host.workspace, host.share = .{ 1, workspace, share };
        host.packedCopy = Run.madeCopy;
        host.serial = shares.first_serial + share.first * loop.steps * loop.body.kernels.len;
        if (shares.rows.weight_bytes <= cached_bytes) host.upcoming = &upcoming;
        for (1..loop.steps) |done| {
            movePorts(loop, shares.outer, bindings[first_input..loop.body.firstArenaSlot()], done);
            upcoming.count = if (done + 1 < loop.steps) shares.rows.trail_count else 0;
            for (upcoming.ranges[0..upcoming.count], shares.rows.trails[0..upcoming.count]) |*range, trail| {
                const port = loop.ports[trail.port];
                const entry = shares.outer[port.slot].memory.address + loop.offsetOf(port, done + 1);
                range.* = .{ .address = entry + share.first * trail.row_bytes, .bytes = share.count * trail.row_bytes };
            }
            for (run.ready.uses, 0..) |use, index| {
                run.index, host.may_copy = .{ index, use.may_copy };
                host.serial += 1;
                run.device.kernels.run(run.ready.prepared, index, &host);
            }
        }
    }
};
