//! The cores and memory that this process may use, and the processor's name.

const std = @import("std");
const builtin = @import("builtin");
const cpuid = @import("isa.zig").cpuid;
const linux: @import("linux.zig").Files = .{};

/// Physical cores, within the affinity mask and the container's quota.
pub fn cores() u32 {
    const logical: u32 = @intCast(std.Thread.getCpuCount() catch 1);
    return @max(1, switch (builtin.os.tag) {
        .linux => @min(linux.cores() orelse logical, linux.coreQuota()),
        // Apple's efficiency cores would hold back an even split. Older Macs have no levels.
        .macos => sysctlNumber("hw.perflevel0.physicalcpu") orelse sysctlNumber("hw.physicalcpu") orelse logical,
        .windows => @min(windowsCores() orelse logical, logical),
        else => logical,
    });
}

/// Bytes of memory, within the container's limit.
pub fn memory() u64 {
    const total = std.process.totalSystemMemory() catch std.math.maxInt(u47);
    return if (builtin.os.tag == .linux) @min(total, linux.memoryLimit()) else total;
}

/// Bytes that can still be touched before the system kills a process.
pub fn room() u64 {
    return if (builtin.os.tag == .linux) linux.room() else std.math.maxInt(u64);
}

pub fn name(buffer: *[64]u8) []const u8 {
    buffer.* = @splat(0);
    if (builtin.cpu.arch == .x86_64) {
        for (0..3) |part| buffer[part * 16 ..][0..16].* = std.mem.toBytes(cpuid(@intCast(0x8000_0002 + part), 0));
    } else if (builtin.os.tag == .macos) {
        var length: usize = buffer.len - 1;
        _ = std.c.sysctlbyname("machdep.cpu.brand_string", buffer, &length, null, 0);
    }
    const brand = std.mem.trim(u8, std.mem.sliceTo(buffer, 0), " ");
    return if (brand.len > 0) brand else @tagName(builtin.cpu.arch) ++ " CPU";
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

test {
    if (builtin.os.tag == .linux) _ = @import("linux.zig");
}
