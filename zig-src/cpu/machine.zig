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
