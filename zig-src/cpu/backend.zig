//! The process's one CPU backend, and the choice of its instruction set and thread count.

const std = @import("std");
const built_isas = @import("built_isas");
const backend = @import("../backend.zig");
const environment = @import("../system/environment.zig");
const failure = @import("../system/failure.zig");
const sync = @import("../system/sync.zig");
const Device = @import("device.zig").Device;
const interface = @import("interface.zig");
const Level = @import("isa.zig").Level;
const machine = @import("machine.zig");
const max_threads = @import("pool.zig").max_threads;
const Pool = @import("pool.zig").Pool;
const Error = failure.Error;

/// What is found out once, on first use.
const Survey = struct {
    description: backend.Description,
    /// Null if no instruction set that this machine runs matches `requested`.
    level: ?Level,
    requested: []const u8,
    threads: u32,
};

var mutex: sync.Mutex = .{};
var survey: ?Survey = null;
var device: ?Device = null;
var name_buffer: [64]u8 = undefined;
var requested_buffer: [32]u8 = undefined;
var feature_buffer: [std.enums.values(Level).len][]const u8 = undefined;

pub fn describe() backend.Description {
    mutex.lock();
    defer mutex.unlock();
    return surveyed().description;
}

pub fn open() Error!backend.Backend {
    mutex.lock();
    defer mutex.unlock();
    if (device == null) {
        const found = surveyed();
        const level = found.level orelse return noLevel(found);
        device = try .init(kernelsFor(level).?, level, found.description.memory, found.threads);
    }
    var opened: backend.Backend = .of(&device.?);
    opened.brief_effort = switch (device.?.level.isa()) {
        .baseline => 40e6,
        .neon => 100e6,
        .avx2 => 200e6,
        .avx512 => 400e6,
    };
    return opened;
}

pub fn threads() u32 {
    mutex.lock();
    defer mutex.unlock();
    return surveyed().threads;
}

pub fn setThreads(count: u32) Error!void {
    if (count < 1 or count > max_threads) {
        return failure.fail(
            error.InvalidArgument,
            "the thread count must be from 1 to {d}, not {d}",
            .{ max_threads, count },
        );
    }
    mutex.lock();
    defer mutex.unlock();
    if (device) |*opened| try opened.pool.resize(count);
    surveyed().threads = count;
}

/// Of the open backend. Only one who may call that backend may run tasks on it.
pub fn pool() *Pool {
    return &device.?.pool;
}

/// Null unless they are in this build and run on this processor.
pub fn kernelsFor(level: Level) ?*const interface.Kernels {
    switch (level.isa()) {
        inline else => |known| {
            if (comptime !@field(built_isas, @tagName(known))) return null;
            const Entry = *const fn () callconv(.c) *const interface.Kernels;
            const entry = @extern(Entry, .{ .name = "gabbro_kernels_" ++ @tagName(known), .visibility = .hidden });
            return if (level.isSupported()) entry() else null;
        },
    }
}

fn surveyed() *Survey {
    if (survey) |*found| return found;
    var buffer: environment.Buffer = undefined;
    const setting = environment.get(&buffer, "GABBRO_CPU") orelse "";
    const requested = requested_buffer[0..@min(setting.len, requested_buffer.len)];
    @memcpy(requested, setting[0..requested.len]);

    var chosen: ?Level = null;
    var features: std.ArrayList([]const u8) = .initBuffer(&feature_buffer);
    var fastest_first = std.mem.reverseIterator(std.enums.values(Level));
    while (fastest_first.next()) |level| {
        if (kernelsFor(level) == null) continue;
        // NEON is the baseline of 64-bit Arm.
        const named = std.mem.eql(u8, requested, @tagName(level)) or
            (level == .neon and std.mem.eql(u8, requested, "baseline"));
        const choose = chosen == null and if (requested.len == 0) level.isAutomatic() and level.enable() else named;
        if (choose) chosen = level;
        features.insertAssumeCapacity(if (choose) 0 else features.items.len, @tagName(level));
    }
    survey = .{
        .description = .{
            .name = machine.name(&name_buffer),
            .kind = .cpu,
            .memory = machine.memory(),
            .features = features.items,
        },
        .level = chosen,
        .requested = requested,
        .threads = @min(machine.cores(), max_threads),
    };
    return &survey.?;
}

fn noLevel(found: *const Survey) Error {
    const features = found.description.features;
    if (features.len == 0) {
        return failure.fail(error.NoDevice, "this build has no kernels that this processor can run", .{});
    }
    var buffer: [128]u8 = undefined;
    var fixed: std.heap.FixedBufferAllocator = .init(&buffer);
    const choices = try std.mem.join(fixed.allocator(), ", ", features);
    return failure.fail(
        error.InvalidArgument,
        "GABBRO_CPU is \"{s}\", but the choices on this machine are: {s}",
        .{ found.requested, choices },
    );
}

fn kernelPanic(message: [*]const u8, length: usize) callconv(.c) noreturn {
    @panic(message[0..length]);
}

comptime {
    @export(&kernelPanic, .{ .name = "gabbro_kernel_panic", .visibility = .hidden });
}

test {
    _ = @import("heap.zig");
    _ = @import("placement.zig");
    _ = @import("pool.zig");
    _ = @import("weights.zig");
    _ = @import("tests/attention.zig");
    _ = @import("tests/bytes.zig");
    _ = @import("tests/experts.zig");
    _ = @import("tests/graphs.zig");
    _ = @import("tests/products.zig");
    _ = @import("tests/programs.zig");
    _ = @import("tests/quantized.zig");
    _ = @import("tests/reductions.zig");
}
