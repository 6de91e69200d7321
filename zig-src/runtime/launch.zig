//! Binds tensors to a plan and submits it.

const std = @import("std");
const cost = @import("../plan/cost.zig");
const failure = @import("../system/failure.zig");
const jobs = @import("job.zig");
const Buffer = @import("buffer.zig").Buffer;
const Context = @import("context.zig").Context;
const Plan = @import("plan.zig").Plan;
const Error = failure.Error;
const allocator = @import("../system/heap.zig").allocator;

pub const Options = packed struct(u32) {
    /// Run on the queue's thread.
    queued: bool,
    poison: bool,
    /// The caller will only wait for a queued run, so a brief one is not worth waking that thread for.
    awaited: bool,
    unused: u29,

    fn when(options: Options, plan: *const Plan) jobs.When {
        if (!options.queued) return .soon;
        const most = plan.device.backend.brief_effort;
        return if (options.awaited and cost.effort(&plan.compiled.plan) < most) .if_free else .later;
    }
};

/// `io` holds a handle for each input and then the feeds, and receives a handle for each output.
pub fn launch(context: *Context, plan: *Plan, io: []u32, options: Options, nanoseconds: ?[]u64) Error!void {
    const compiled = &plan.compiled;
    const input_count = compiled.inputs.len;
    const output_count = compiled.output_bytes.len;
    if (io.len != input_count + compiled.plan.feed_words + output_count) {
        return failure.fail(
            error.InvalidArgument,
            "a plan was given {d} words of arguments, which is not its number",
            .{io.len},
        );
    }
    const lane = context.laneOf(plan.device);
    try context.table.reserve(output_count);
    try context.bound.resize(allocator, input_count + output_count);
    const bound = context.bound.items;
    if (compiled.writes_state) try separateWrittenInputs(context, plan, io[0..input_count]);
    for (bound[0..input_count], compiled.inputs, io[0..input_count]) |*buffer, input, handle| {
        buffer.* = try boundInput(context, plan, handle, input.bytes);
    }

    var made: usize = 0;
    errdefer for (bound[input_count..][0..made]) |output| output.release();
    while (made < output_count) : (made += 1) {
        bound[input_count + made] = try lane.allocate(compiled.output_bytes[made]);
    }

    // The CPU reports a bad index from the call that met it. A GPU would have to be waited for.
    const report = compiled.raises_fault and plan.device.isCpu() and !options.queued;
    const job: jobs.Job = .{
        .lane = lane,
        .buffers = bound,
        .first_result = input_count,
        .data = std.mem.sliceAsBytes(io[input_count..][0..compiled.plan.feed_words]),
        .action = .{ .run = .{ .plan = plan, .poison = options.poison, .report = report, .nanoseconds = nanoseconds } },
    };
    try job.submit(if (report or nanoseconds != null) .now else options.when(plan));
    for (io[io.len - output_count ..], bound[input_count..]) |*handle, output| handle.* = context.adopt(output);
    lane.peak_bytes = @max(lane.peak_bytes, lane.bytes + compiled.plan.arenaBytes());
}

fn boundInput(context: *Context, plan: *const Plan, handle: u32, bytes: u64) Error!*Buffer {
    const buffer = try context.buffer(handle);
    if (buffer.device == plan.device and buffer.bytes == bytes) return buffer;
    return failure.fail(error.InvalidArgument, "a plan was given a tensor of another device or size", .{});
}

/// Copy on write: a tensor about to change parts from the views that share its buffer.
fn separateWrittenInputs(context: *Context, plan: *const Plan, handles: []const u32) Error!void {
    const lane = context.laneOf(plan.device);
    for (plan.compiled.inputs, handles) |input, handle| {
        if (!input.written) continue;
        const shared = try boundInput(context, plan, handle, input.bytes);
        if (std.mem.countScalar(u32, handles, handle) > 1) {
            return failure.fail(error.InvalidArgument, "a written tensor is bound twice", .{});
        }
        if (shared.handles == 1) continue;
        const own = try lane.allocate(shared.bytes);
        errdefer own.release();
        const job: jobs.Job = .{ .lane = lane, .buffers = &.{ shared, own }, .first_result = 1, .action = .copy };
        try job.submit(.soon);
        context.rebind(handle, own);
    }
}
