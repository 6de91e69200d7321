//! The C ABI. A call returns 0 or more on success, or minus a `Status`; `gabbro_text` then has the
//! message. No argument can make it panic, and no pointer is kept after it returns.
//! Byte counts are f64, which JavaScript passes without a bigint.

const std = @import("std");
const callers = @import("runtime/caller.zig");
const devices = @import("runtime/device.zig");
const explain = @import("plan/explain.zig");
const failure = @import("system/failure.zig");
const heap = @import("system/heap.zig");
const launching = @import("runtime/launch.zig");
const table = @import("graph/table.zig");
const transfer = @import("runtime/transfer.zig");
const Context = @import("runtime/context.zig").Context;
const Plan = @import("runtime/plan.zig").Plan;
const Error = failure.Error;

/// Without this, each thread that calls in would set aside a stack for Zig's signal handlers.
pub const std_options: std.Options = .{ .signal_stack_size = null };

fn answer(outcome: anytype) i32 {
    const result = outcome catch |code| {
        const cause = failure.take(code);
        if (callers.current()) |caller| caller.newText().writeAll(cause.message()) catch {} else |_| {}
        return -@as(i32, @backingInt(cause.status()));
    };
    return if (@TypeOf(result) == void) 0 else @intCast(result);
}

fn within(id: u32, comptime function: anytype, arguments: anytype) i32 {
    const caller = callers.current() catch |code| return answer(@as(Error!void, code));
    const context = caller.context(id) catch |code| return answer(@as(Error!void, code));
    return answer(@call(.auto, function, .{context} ++ arguments));
}

/// Anything absurd becomes a size that is refused further on.
fn size(number: f64) u64 {
    const most = 1 << 53;
    return if (number >= 0 and number < most) @intFromFloat(number) else most;
}

/// JavaScript passes null for an empty array.
fn slice(comptime T: type, pointer: ?[*]T, length: u64) []T {
    return if (pointer) |first| first[0..length] else &.{};
}

pub export fn gabbro_abi_version() u32 {
    return table.abi_version;
}

/// Copies as much of this thread's last message or JSON answer as fits, and returns its length.
pub export fn gabbro_text(into: ?[*]u8, capacity: u32) u32 {
    const text = (callers.current() catch return 0).text.written();
    const target = slice(u8, into, @min(capacity, text.len));
    @memcpy(target, text[0..target.len]);
    return @intCast(text.len);
}

/// Makes a context for the calling thread.
pub export fn gabbro_open() i32 {
    return answer(if (callers.current()) |caller| caller.openContext() else |code| code);
}

/// Before exit: finishes the context's work and saves the pipeline caches. Its tensors can still be used.
pub export fn gabbro_leave(context: u32) i32 {
    return within(context, leave, .{});
}

fn leave(context: *Context) Error!void {
    for (context.lanes) |each| if (each) |lane| lane.drain();
    for (context.lanes[1..]) |each| if (each) |lane| lane.trim();
    devices.savePipelines();
}

/// Answers with the CPU, or with the Vulkan devices.
pub export fn gabbro_describe(of_vulkan: u32) i32 {
    return answer(if (callers.current()) |caller| devices.describe(caller.newText(), of_vulkan != 0) else |code| code);
}

pub export fn gabbro_threads(count: u32) i32 {
    return answer(devices.threads(count));
}

/// Writes three numbers: tensors, bytes and peak bytes.
pub export fn gabbro_memory(context: u32, device: u32, into: *[3]f64) i32 {
    return within(context, memory, .{ device, into });
}

fn memory(context: *Context, device: u32, into: *[3]f64) Error!void {
    const lane = try context.lane(device);
    into.* = .{ @floatFromInt(lane.tensors), @floatFromInt(lane.bytes), @floatFromInt(lane.peak_bytes) };
}

/// For tests: drops the cached plans of eager ops, and gives the device's pooled memory back to the system.
pub export fn gabbro_trim(context: u32, device: u32) i32 {
    return within(context, trim, .{device});
}

fn trim(context: *Context, device: u32) Error!void {
    const lane = try context.lane(device);
    lane.plans.clear();
    lane.trim();
}

pub export fn gabbro_allocate(context: u32, device: u32, bytes: f64) i32 {
    return within(context, transfer.allocate, .{ device, size(bytes) });
}

/// A second handle to the same contents.
pub export fn gabbro_alias(context: u32, handle: u32) i32 {
    return within(context, transfer.alias, .{handle});
}

pub export fn gabbro_release(context: u32, handle: u32) i32 {
    return within(context, release, .{handle});
}

fn release(context: *Context, handle: u32) Error!void {
    context.release(handle);
}

/// Unless `are_doubles` is 0, the bytes are f64s, which are stored as f32.
pub export fn gabbro_write(context: u32, handle: u32, offset: f64, bytes: ?[*]u8, length: f64, are_doubles: u32) i32 {
    const given = slice(u8, bytes, size(length));
    return within(context, transfer.write, .{ handle, size(offset), given, are_doubles != 0 });
}

pub export fn gabbro_read(context: u32, handle: u32, offset: f64, into: ?[*]u8, length: f64) i32 {
    return within(context, transfer.read, .{ handle, size(offset), slice(u8, into, size(length)) });
}

pub export fn gabbro_move(context: u32, handle: u32, offset: f64, length: f64, device: u32) i32 {
    return within(context, transfer.move, .{ handle, size(offset), size(length), device });
}

pub export fn gabbro_stage(context: u32, handle: u32, offset: f64, length: f64) i32 {
    return within(context, transfer.stage, .{ handle, size(offset), size(length) });
}

pub export fn gabbro_synchronize(context: u32, device: u32) i32 {
    return within(context, transfer.synchronize, .{device});
}

/// The ticket of the context's last queued job on the device.
pub export fn gabbro_ticket(context: u32, device: u32) f64 {
    const owner = (callers.current() catch return 0).context(context) catch return 0;
    return @floatFromInt((owner.lane(device) catch return 0).ticket);
}

/// 1 once the ticket has finished, 0 if the time ran out; a negative time never does.
/// The only call that may come from any thread.
pub export fn gabbro_wait(device: u32, ticket: f64, microseconds: i32) i32 {
    const queue = &(devices.at(device) catch return 1).queue;
    return @intFromBool(queue.wait(
        size(ticket),
        if (microseconds < 0) null else @as(u64, @intCast(microseconds)) * 1000,
    ));
}

/// Returns the handle of a plan.
pub export fn gabbro_compile(context: u32, device: u32, words: ?[*]u32, length: u32, fuse: u32) i32 {
    return within(context, compile, .{ device, slice(u32, words, length), fuse != 0 });
}

fn compile(context: *Context, device: u32, words: []const u32, fuse: bool) Error!u32 {
    const lane = try context.lane(device);
    try context.table.reserve(1);
    return context.table.add(.{ .plan = try Plan.create(lane.device, words, fuse) });
}

pub export fn gabbro_run(context: u32, plan: u32, io: ?[*]u32, length: u32, options: u32) i32 {
    return within(context, run, .{ plan, slice(u32, io, length), options });
}

fn run(context: *Context, plan: u32, io: []u32, options: u32) Error!void {
    return launching.launch(context, try context.plan(plan), io, @bitCast(options), null);
}

/// Runs a graph through the cache of eager plans. `words` holds the graph, then the run's `io`.
pub export fn gabbro_evaluate(
    context: u32,
    device: u32,
    words: ?[*]u32,
    graph_length: u32,
    length: u32,
    options: u32,
) i32 {
    return within(context, evaluate, .{ device, slice(u32, words, length), graph_length, options });
}

fn evaluate(context: *Context, device: u32, words: []u32, graph_length: u32, options: u32) Error!void {
    const lane = try context.lane(device);
    const split = @min(graph_length, words.len);
    return launching.launch(
        context,
        try lane.plans.get(lane.device, words[0..split]),
        words[split..],
        @bitCast(options),
        null,
    );
}

/// Runs a plan with each kernel timed, and answers with its kernels.
pub export fn gabbro_explain(context: u32, plan: u32, io: ?[*]u32, length: u32) i32 {
    return within(context, timedRun, .{ plan, slice(u32, io, length) });
}

fn timedRun(context: *Context, handle: u32, io: []u32) Error!void {
    const plan = try context.plan(handle);
    const nanoseconds = try heap.allocator.alloc(u64, plan.compiled.plan.kernels.len);
    defer heap.allocator.free(nanoseconds);
    try launching.launch(context, plan, io, @bitCast(@as(u32, 0)), nanoseconds);
    explain.write((try callers.current()).newText(), &plan.compiled.plan, nanoseconds) catch return error.OutOfMemory;
}

/// For tests: see `heap.failAllocations`.
pub export fn gabbro_fail_allocations(skip: u32, count: u32, most_bytes: u32) f64 {
    return @floatFromInt(heap.failAllocations(skip, count, most_bytes));
}

/// For tests: what the whole process holds, in host allocations and pieces of device memory.
pub export fn gabbro_live_allocations() u32 {
    return heap.liveAllocations();
}

test {
    _ = @import("cpu/backend.zig");
    _ = @import("plan/compile.zig");
    _ = @import("plan/tests/all.zig");
    _ = @import("runtime/handles.zig");
    _ = @import("system/environment.zig");
    _ = @import("system/process.zig");
    _ = @import("vulkan/backend.zig");
}
