//! The pipeline cache on disk: the driver's bytes, then their checksum, since drivers trust what they are given.
//! The checksum is seeded by the driver's version, so that none is given another's bytes.
//! The cache only saves time, so any trouble with it is ignored.

const std = @import("std");
const builtin = @import("builtin");
const vk = @import("vk.zig");
const environment = @import("../system/environment.zig");
const allocator = @import("../system/heap.zig").allocator;

/// A cache that outgrows this starts afresh.
const largest = 64 << 20;
const Checksum = [8]u8;

fn io() std.Io {
    return std.Io.Threaded.global_single_threaded.io();
}

fn checksum(driver: u64, data: []const u8) Checksum {
    return std.mem.toBytes(std.hash.XxHash3.hash(driver, data));
}

pub fn driverOf(properties: *const vk.PhysicalDeviceProperties) u64 {
    return std.hash.XxHash3.hash(properties.driverVersion, &properties.pipelineCacheUUID);
}

/// Null if the user has no cache folder. The caller frees it.
pub fn pathFor(properties: *const vk.PhysicalDeviceProperties) ?[]u8 {
    var buffer: environment.Buffer = undefined;
    const get = environment.get;
    const base, const below = if (get(&buffer, "GABBRO_CACHE")) |folder| .{ folder, "" } else switch (builtin.os.tag) {
        .windows => .{ get(&buffer, "LOCALAPPDATA") orelse return null, "/gabbro" },
        .macos => .{ get(&buffer, "HOME") orelse return null, "/Library/Caches/gabbro" },
        else => if (get(&buffer, "XDG_CACHE_HOME")) |folder|
            .{ folder, "/gabbro" }
        else
            .{ get(&buffer, "HOME") orelse return null, "/.cache/gabbro" },
    };
    return std.fmt.allocPrint(
        allocator,
        "{s}{s}/pipelines-{x}-{x}.bin",
        .{ base, below, properties.vendorID, properties.deviceID },
    ) catch null;
}

/// Null if the file is missing, damaged or another driver's. The caller frees it.
pub fn read(path: []const u8, driver: u64) ?[]u8 {
    const file = std.Io.Dir.cwd().readFileAlloc(io(), path, allocator, .limited(largest)) catch return null;
    defer allocator.free(file);
    const data = file[0..file.len -| @sizeOf(Checksum)];
    return if (std.mem.eql(u8, file[data.len..], &checksum(driver, data))) allocator.dupe(u8, data) catch
        null else null;
}

pub fn write(path: []const u8, driver: u64, data: []const u8) void {
    replace(path, driver, data) catch {};
}

fn replace(path: []const u8, driver: u64, data: []const u8) !void {
    const cwd = std.Io.Dir.cwd();
    const private: std.Io.Dir.Permissions = if (builtin.os.tag == .windows) .default_dir else .fromMode(0o700);
    _ = try cwd.createDirPathStatus(io(), std.fs.path.dirname(path).?, private);
    var atomic = try cwd.createFileAtomic(io(), path, .{ .replace = true });
    defer atomic.deinit(io());
    try atomic.file.writeStreamingAll(io(), data);
    try atomic.file.writeStreamingAll(io(), &checksum(driver, data));
    try atomic.replace(io());
}

test "reads back what was written, and ignores a damaged file or another driver's" {
    var folder = std.testing.tmpDir(.{});
    defer folder.cleanup();
    const path = try std.fmt.allocPrint(allocator, ".zig-cache/tmp/{s}/new/pipelines.bin", .{folder.sub_path});
    defer allocator.free(path);
    try std.testing.expectEqual(null, read(path, 1));
    write(path, 1, "older pipelines");
    write(path, 1, "pipelines");
    try std.testing.expectEqual(null, read(path, 2));
    const data = read(path, 1).?;
    defer allocator.free(data);
    try std.testing.expectEqualStrings("pipelines", data);
    for ([_][]const u8{ "", "pipe", "pipelinez" ++ comptime checksum(1, "pipelines") }) |damaged| {
        try std.Io.Dir.cwd().writeFile(io(), .{ .sub_path = path, .data = damaged });
        try std.testing.expectEqual(null, read(path, 1));
    }
}
