//! The devices of the process, shared by all contexts. Number 0 is the CPU; n + 1 is Vulkan's n.

const std = @import("std");
const backends = @import("../backend.zig");
const cpu = @import("../cpu/backend.zig");
const environment = @import("../system/environment.zig");
const failure = @import("../system/failure.zig");
const heap = @import("../system/heap.zig");
const process = @import("../system/process.zig");
const sync = @import("../system/sync.zig");
const vulkan = @import("../vulkan/backend.zig");
const Queue = @import("queue.zig").Queue;
const Error = failure.Error;

pub const max_devices = 33;
const forced_limit_variable = "GABBRO_LARGEST_ALLOCATION";

pub const Device = struct {
    backend: backends.Backend = undefined,
    is_open: bool = false,
    /// A limit on one allocation that is lower than the backend's own, to test with.
    forced_limit: u64 = std.math.maxInt(u64),
    /// Held for every backend call but `allocate`, `release` and `scratchBytes`.
    mutex: sync.Mutex = .{},
    /// Held for a GPU's `allocate`, so that `fence` can stop that too.
    allocating: sync.Mutex = .{},
    queue: Queue = .{},
    /// Under `mutex`.
    jobs: u64 = 0,
    last_stamp: u64 = 0,
    bindings: std.ArrayList(backends.Binding) = .empty,

    pub fn isCpu(device: *const Device) bool {
        return device == &all[0];
    }

    pub fn allocate(device: *Device, bytes: u64) Error!backends.Memory {
        if (bytes > device.forced_limit) return failure.fail(
            error.OutOfMemory,
            "cannot allocate {d} bytes at once: " ++ forced_limit_variable ++ " is {d}",
            .{ bytes, device.forced_limit },
        );
        try heap.admit(bytes);
        errdefer heap.dismiss();
        if (device.isCpu()) return device.call("allocate", .{bytes});
        device.allocating.lock();
        defer device.allocating.unlock();
        return device.call("allocate", .{bytes});
    }

    /// After each job. A driver meets most of its code early on, and a renewal cannot be taken back.
    pub fn countJob(device: *Device) void {
        device.jobs += 1;
        if (!device.isCpu() and std.math.isPowerOfTwo(device.jobs)) renewFence();
    }

    pub fn release(device: *Device, memory: backends.Memory) void {
        heap.dismiss();
        device.call("release", .{memory});
    }

    /// Calls the backend method of that name.
    pub fn call(device: *Device, comptime name: []const u8, arguments: anytype) Result(name) {
        return @call(.auto, @field(device.backend.vtable, name), .{device.backend.state} ++ arguments);
    }

    fn Result(comptime name: []const u8) type {
        return @typeInfo(@typeInfo(@FieldType(backends.Backend.VTable, name)).pointer.child).@"fn".return_type.?;
    }
};

var all: [max_devices]Device = @splat(.{});
/// Guards opening and closing, and Vulkan's discovery.
var registry: sync.Mutex = .{};
var vulkan_users: u32 = 0;
var is_fenced = false;

pub fn at(number: u32) Error!*Device {
    if (number >= max_devices) return failure.fail(error.NoDevice, "there is no device number {d}", .{number});
    return &all[number];
}

/// Balanced by `leave`.
pub fn enter(number: u32) Error!*Device {
    const device = try at(number);
    registry.lock();
    defer registry.unlock();
    if (!device.is_open) {
        if (number > 0 and number > (try discover()).len) {
            return failure.fail(error.NoDevice, "there is no device vulkan:{d}", .{number - 1});
        }
        device.forced_limit = try forcedLimit();
        device.backend = if (number == 0) try cpu.open() else try vulkan.open(number - 1);
        device.backend.largest_allocation = @min(device.backend.largest_allocation, device.forced_limit);
        device.is_open = true;
    }
    if (number > 0) {
        vulkan_users += 1;
        renewFence();
    }
    return device;
}

fn forcedLimit() Error!u64 {
    var buffer: environment.Buffer = undefined;
    const text = environment.get(&buffer, forced_limit_variable) orelse return std.math.maxInt(u64);
    return std.fmt.parseInt(u64, text, 10) catch failure.fail(
        error.InvalidArgument,
        forced_limit_variable ++ " is \"{s}\": set it to a count of bytes, or unset it",
        .{text},
    );
}

pub fn leave(device: *Device) void {
    if (device.isCpu()) return;
    registry.lock();
    defer registry.unlock();
    defer renewFence();
    vulkan_users -= 1;
    if (vulkan_users > 0) return;
    vulkan.shutdown();
    for (all[1..]) |*each| each.is_open = false;
}

/// A driver that was only asked for its devices may have threads too, which must end before its statics do.
pub fn forgetUnopened() void {
    registry.lock();
    defer registry.unlock();
    if (vulkan_users == 0) vulkan.shutdown();
}

/// Under `registry`. Every way into a driver starts here, so this is where exit is fenced.
fn discover() Error![]const backends.Description {
    process.interceptExit(fence);
    renewFence();
    defer renewFence();
    return vulkan.discover();
}

/// Puts `fence` ahead of the driver's exit handlers, to which it adds whenever it first reaches a C++ static. This is
/// for an exit that neither `process.firstAtExit` nor `process.interceptExit` sees, as on macOS with only Workers.
pub fn renewFence() void {
    process.beforeExit(fence);
}

/// Keeps every thread out of the drivers for good, since exit destroys their statics while Workers still run.
pub fn fence() callconv(.c) void {
    if (is_fenced) return;
    is_fenced = true;
    registry.lock();
    for (all[1..]) |*device| {
        if (!device.is_open) continue;
        device.mutex.lock();
        device.allocating.lock();
        device.call("finish", .{}) catch {};
    }
}

/// Closing a device does this too, but Bun and Windows end a process without a call that could close it.
pub fn savePipelines() void {
    registry.lock();
    defer registry.unlock();
    for (all[1..], 0..) |*device, index| {
        if (!device.is_open) continue;
        device.mutex.lock();
        defer device.mutex.unlock();
        vulkan.savePipelines(index);
        renewFence();
    }
}

/// Writes the CPU's description, or those of the Vulkan devices, as a JSON list.
pub fn describe(out: *std.Io.Writer, of_vulkan: bool) Error!void {
    registry.lock();
    defer registry.unlock();
    const found = if (of_vulkan) try discover() else &.{cpu.describe()};
    std.json.Stringify.value(found[0..@min(found.len, max_devices - 1)], .{}, out) catch return error.OutOfMemory;
}

/// Sets the CPU's threads unless `count` is 0, and returns how many there were.
pub fn threads(count: u32) Error!u32 {
    const device = try enter(0);
    device.mutex.lock();
    defer device.mutex.unlock();
    const before = cpu.threads();
    if (count > 0) try cpu.setThreads(count);
    return before;
}
