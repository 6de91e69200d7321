//! One context's share of one device: its place in the queue, its bad indices and its accounts.

const devices = @import("device.zig");
const failure = @import("../system/failure.zig");
const Cache = @import("plan.zig").Cache;
const Faults = @import("faults.zig").Faults;
const Buffer = @import("buffer.zig").Buffer;
const Error = failure.Error;

pub const Lane = struct {
    device: *devices.Device,
    plans: Cache = .{},
    /// The context's last queued job.
    ticket: u64 = 0,
    tensors: u64 = 0,
    bytes: u64 = 0,
    peak_bytes: u64 = 0,

    // The rest is used by jobs, under the device's lock.
    faults: Faults,
    /// Of a queued job that should have changed state, until it is reported.
    lost: ?failure.Failure = null,

    pub fn open(number: u32) Error!Lane {
        const device = try devices.enter(number);
        errdefer devices.leave(device);
        device.mutex.lock();
        defer device.mutex.unlock();
        return .{ .device = device, .faults = try .init(device) };
    }

    /// Once it is drained and the context's handles on it are gone.
    pub fn close(lane: *Lane) void {
        lane.plans.clear();
        lane.faults.deinit();
        lane.trim();
        devices.leave(lane.device);
    }

    pub fn isIdle(lane: *const Lane) bool {
        return lane.device.queue.isFinished(lane.ticket);
    }

    pub fn drain(lane: *const Lane) void {
        _ = lane.device.queue.wait(lane.ticket, null);
    }

    pub fn trim(lane: *Lane) void {
        lane.drain();
        lane.device.mutex.lock();
        defer lane.device.mutex.unlock();
        lane.device.call("finish", .{}) catch {}; // The next read reports a lost device.
        lane.device.call("trim", .{});
    }

    /// Tries again after queued work has let go of its memory.
    pub fn allocate(lane: *Lane, bytes: u64) Error!*Buffer {
        return Buffer.create(lane.device, bytes) catch {
            lane.trim();
            return Buffer.create(lane.device, bytes);
        };
    }

    /// Reports, once, what has gone wrong since the last call. Under the device's lock.
    pub fn report(lane: *Lane) Error!void {
        try lane.faults.report();
        const cause = lane.lost orelse return;
        lane.lost = null;
        return cause.raise();
    }
};
