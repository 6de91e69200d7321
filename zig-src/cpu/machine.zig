//! The cores and memory that this process may use, and the processor's name.

const std = @import("std");
const builtin = @import("builtin");
const cpuid = @import("isa.zig").cpuid;

/// Physical cores, within the affinity mask and the container's quota.
pub fn cores() u32 {
    const logical: u32 = @intCast(std.Thread.getCpuCount() catch 1);
    return @max(1, switch (builtin.os.tag) {
        .linux => @min(linuxCores() orelse logical, cgroupLimit("cpu", cpuQuota)),
        .macos => sysctlNumber("hw.physicalcpu") orelse logical,
        .windows => @min(windowsCores() orelse logical, logical),
        else => logical,
    });
}

/// Bytes of memory, within the container's limit.
pub fn memory() u64 {
    const total = std.process.totalSystemMemory() catch std.math.maxInt(u47);
    return if (builtin.os.tag == .linux) @min(total, cgroupLimit("memory", memoryLimit)) else total;
}

/// Bytes that can still be touched before Linux, which grants more than it has, kills a process.
/// Only memory that it cannot drop or swap out counts as taken.
pub fn room() u64 {
    const unbounded = std.math.maxInt(u64);
    if (builtin.os.tag != .linux) return unbounded;
    var buffer: [4096]u8 = undefined;
    const info = readFile(&buffer, "/proc/meminfo", .{}) orelse "";
    // Not MemAvailable, which takes the cache of ZFS for used.
    var taken: u64 = 0;
    for ([_][]const u8{ "AnonPages:", "Shmem:", "SUnreclaim:", "PageTables:", "Hugetlb:" }) |key| taken += valueOf(info, key) orelse 0;
    const total = (valueOf(info, "MemTotal:") orelse return unbounded) << 10;
    const kernel_watermarks = @min(total / 16, 256 << 20);
    const on_host = spare(total - kernel_watermarks, taken << 10);
    return @min(on_host, cgroupLimit("memory", memoryRoom)) +| ((valueOf(info, "SwapFree:") orelse 0) << 10);
}

/// Some is kept for the runtime to go on after a refusal.
fn spare(limit: u64, taken: u64) u64 {
    return limit -| taken -| std.math.clamp(limit / 32, 16 << 20, 256 << 20);
}

pub fn name(buffer: *[64]u8) []const u8 {
    buffer.* = @splat(0);
    if (builtin.cpu.arch == .x86_64) {
        for (0..3) |part| buffer[part * 16 ..][0..16].* = std.mem.toBytes(cpuid(@intCast(0x8000_0002 + part)));
    } else if (builtin.os.tag == .macos) {
        var length: usize = buffer.len - 1;
        _ = std.c.sysctlbyname("machdep.cpu.brand_string", buffer, &length, null, 0);
    }
    const brand = std.mem.trim(u8, std.mem.sliceTo(buffer, 0), " ");
    return if (brand.len > 0) brand else @tagName(builtin.cpu.arch) ++ " CPU";
}

fn linuxCores() ?u32 {
    const allowed = std.posix.sched_getaffinity(0) catch return null;
    const word_bits = @bitSizeOf(usize);
    // A core is known by the first of its hardware threads.
    var seen: [allowed.len * word_bits]bool = @splat(false);
    for (0..seen.len) |cpu| {
        if (allowed[cpu / word_bits] >> @intCast(cpu % word_bits) & 1 == 0) continue;
        const first = readNumber("/sys/devices/system/cpu/cpu{d}/topology/thread_siblings_list", .{cpu}, 0) orelse cpu;
        seen[@min(first, seen.len - 1)] = true;
    }
    return @intCast(std.mem.count(bool, &seen, &.{true}));
}

/// The tightest limit on this process's control group and its ancestors, in cgroup v1 or v2.
fn cgroupLimit(comptime controller: []const u8, comptime limitOf: fn (group: []const u8) ?u64) u64 {
    var tightest: u64 = std.math.maxInt(u64);
    var buffer: [4096]u8 = undefined;
    var lines = std.mem.tokenizeScalar(u8, readFile(&buffer, "/proc/self/cgroup", .{}) orelse "", '\n');
    while (lines.next()) |line| {
        var fields = std.mem.splitScalar(u8, line, ':');
        _ = fields.first();
        var controllers = std.mem.splitScalar(u8, fields.next() orelse continue, ',');
        while (controllers.next()) |listed| {
            if (listed.len > 0 and !std.mem.eql(u8, listed, controller)) continue;
            var group: ?[]const u8 = fields.rest();
            while (group) |path| : (group = std.fs.path.dirnamePosix(path)) {
                tightest = @min(tightest, limitOf(path) orelse tightest);
            }
        }
    }
    return tightest;
}

fn cpuQuota(group: []const u8) ?u64 {
    const quota = readNumber("/sys/fs/cgroup{s}/cpu.max", .{group}, 0) orelse
        readNumber("/sys/fs/cgroup/cpu{s}/cpu.cfs_quota_us", .{group}, 0) orelse return null;
    const period = readNumber("/sys/fs/cgroup{s}/cpu.max", .{group}, 1) orelse
        readNumber("/sys/fs/cgroup/cpu{s}/cpu.cfs_period_us", .{group}, 0) orelse return null;
    return std.math.divCeil(u64, quota, period) catch null;
}

fn memoryLimit(group: []const u8) ?u64 {
    return readNumber("/sys/fs/cgroup{s}/memory.max", .{group}, 0) orelse
        readNumber("/sys/fs/cgroup/memory{s}/memory.limit_in_bytes", .{group}, 0);
}

fn memoryRoom(group: []const u8) ?u64 {
    const limit = memoryLimit(group) orelse return null;
    var buffer: [4096]u8 = undefined;
    const stat = readFile(&buffer, "/sys/fs/cgroup{s}/memory.stat", .{group}) orelse
        readFile(&buffer, "/sys/fs/cgroup/memory{s}/memory.stat", .{group}) orelse return null;
    const private = valueOf(stat, "total_rss") orelse valueOf(stat, "anon") orelse 0;
    return spare(limit, private + (valueOf(stat, "total_shmem") orelse valueOf(stat, "shmem") orelse 0));
}

/// The number after a key, in a text of keys and numbers.
fn valueOf(text: []const u8, key: []const u8) ?u64 {
    var words = std.mem.tokenizeAny(u8, text, " \n");
    while (words.next()) |word| {
        if (std.mem.eql(u8, word, key)) return std.fmt.parseInt(u64, words.next() orelse return null, 10) catch null;
    }
    return null;
}

/// One field of a short file. Null also for "max" and "-1", which both mean no limit.
fn readNumber(comptime path_format: []const u8, arguments: anytype, field: usize) ?u64 {
    var buffer: [128]u8 = undefined;
    var fields = std.mem.splitAny(u8, readFile(&buffer, path_format, arguments) orelse return null, " ,-\n");
    for (0..field) |_| _ = fields.next();
    return std.fmt.parseInt(u64, fields.next() orelse return null, 10) catch null;
}

fn readFile(buffer: []u8, comptime path_format: []const u8, arguments: anytype) ?[]const u8 {
    var path_buffer: [1024]u8 = undefined;
    const path = std.fmt.bufPrint(&path_buffer, path_format ++ "\x00", arguments) catch return null;
    const file = std.c.fopen(@ptrCast(path.ptr), "re") orelse return null;
    defer _ = std.c.fclose(file);
    return buffer[0..std.c.fread(buffer.ptr, 1, buffer.len, file)];
}

fn sysctlNumber(key: [*:0]const u8) ?u32 {
    var value: u32 = 0;
    var length: usize = @sizeOf(u32);
    return if (std.c.sysctlbyname(key, &value, &length, null, 0) == 0) value else null;
}

const ProcessorInformation = extern struct { mask: usize, relationship: u32, details: [2]u64 };
extern "kernel32" fn GetLogicalProcessorInformation([*]ProcessorInformation, *u32) callconv(.winapi) c_int;
extern "kernel32" fn GetProcessAffinityMask(*anyopaque, *usize, *usize) callconv(.winapi) c_int;

fn windowsCores() ?u32 {
    const relation_core = 0;
    var entries: [512]ProcessorInformation = undefined;
    var bytes: u32 = @sizeOf(@TypeOf(entries));
    var allowed: usize = 0;
    var system: usize = 0;
    if (GetLogicalProcessorInformation(&entries, &bytes) == 0) return null;
    if (GetProcessAffinityMask(std.os.windows.GetCurrentProcess(), &allowed, &system) == 0 or allowed == 0) return null;
    var count: u32 = 0;
    for (entries[0 .. bytes / @sizeOf(ProcessorInformation)]) |entry| {
        count += @intFromBool(entry.relationship == relation_core and entry.mask & allowed != 0);
    }
    return count;
}

test "a value is found by its whole key" {
    const text = "anon_thp 1\nanon 2\nShmemHugePages:   3 kB\nShmem:   4 kB\ncut";
    try std.testing.expectEqual(2, valueOf(text, "anon"));
    try std.testing.expectEqual(4, valueOf(text, "Shmem:"));
    try std.testing.expectEqual(null, valueOf(text, "shmem"));
    try std.testing.expectEqual(null, valueOf(text, "cut"));
}
