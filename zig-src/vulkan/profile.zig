//! Runs an executable one kernel at a time, and times each.

const std = @import("std");
const Error = @import("../system/failure.zig").Error;
const sync = @import("../system/sync.zig");
const vk = @import("vk.zig");
const Dispatch = @import("launcher.zig").Dispatch;
const executables = @import("executable.zig");
const Queue = @import("queue.zig").Queue;
const Replay = @import("replay.zig").Replay;
const allocator = @import("../system/heap.zig").allocator;

pub fn run(executable: *const executables.Executable, replay: *Replay, queue: *Queue, nanoseconds: []u64) Error!void {
    const device = queue.device;
    const commands = &device.commands;
    const dispatches = try allocator.dupe(Dispatch, executable.dispatches);
    defer allocator.free(dispatches);
    std.mem.sort(Dispatch, dispatches, {}, inPlanOrder);
    const stamps = try allocator.alloc([2]u64, nanoseconds.len);
    defer allocator.free(stamps);

    // A queue without timestamps is timed by the host's clock, with a wait for each kernel.
    const bits = device.hardware.timestamp_bits;
    const query_count: u32 = @intCast(stamps.len * 2);
    if (query_count == 0) return queue.finish();
    const pool: vk.QueryPool = if (bits > 0)
        try device.create("QueryPool", .{ .queryType = vk.QUERY_TYPE_TIMESTAMP, .queryCount = query_count })
    else
        .null;
    defer commands.DestroyQueryPool(device.handle, pool, null);
    errdefer queue.drain();
    if (bits > 0) commands.CmdResetQueryPool(try queue.next(.kernel), pool, 0, query_count) else try queue.finish();

    var rest = dispatches;
    for (stamps, 0..) |*stamp, index| {
        var buffer = try queue.next(.kernel);
        if (bits > 0) {
            commands.CmdWriteTimestamp(buffer, vk.PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool, @intCast(index * 2));
        }
        stamp[0] = sync.now();
        var cost: u64 = 0;
        var count: usize = 0;
        while (count < rest.len and rest[count].kernel == index) count += 1;
        while (count > 0) {
            const submitted, cost = executables.firstSubmit(device, rest[0..count]);
            executables.record(device, buffer, submitted, replay.parameters.range);
            rest = rest[submitted.len..];
            count -= submitted.len;
            if (count == 0) break;
            try queue.submit(.null);
            buffer = try queue.next(.kernel);
        }
        if (bits > 0) commands.CmdWriteTimestamp(
            buffer,
            vk.PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
            pool,
            @intCast(index * 2 + 1),
        ) else try queue.finish();
        stamp[1] = sync.now();
        try queue.charge(cost);
    }
    try queue.finish();

    var period: f64 = 1;
    var mask: u64 = std.math.maxInt(u64);
    if (bits > 0) {
        const flags = vk.QUERY_RESULT_64_BIT | vk.QUERY_RESULT_WAIT_BIT;
        try device.check(commands.GetQueryPoolResults(
            device.handle,
            pool,
            0,
            query_count,
            stamps.len * 16,
            stamps.ptr,
            8,
            flags,
        ));
        period = device.hardware.properties.limits.timestampPeriod;
        mask >>= @intCast(64 - bits);
    }
    for (nanoseconds, stamps) |*time, stamp| time.* = std.math.lossyCast(
        u64,
        @as(f64, @floatFromInt((stamp[1] -% stamp[0]) & mask)) * period,
    );
    // A product that has moved into a later kernel is nearly all of that one's time.
    for (executable.products, 0..) |products, host| {
        if (products[1] == host) continue;
        const share = nanoseconds[host] * 9 / 20;
        nanoseconds[host] -= 2 * share;
        for (products) |product| nanoseconds[product] += share;
    }
}

fn inPlanOrder(_: void, a: Dispatch, b: Dispatch) bool {
    return if (a.kernel != b.kernel) a.kernel < b.kernel else a.level < b.level;
}
