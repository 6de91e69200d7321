//! What Linux's files say of the cores and memory that this process may use, on the host and in its control groups.

const std = @import("std");

const unbounded = std.math.maxInt(u64);

pub const Files = struct {
    /// The folder that holds proc/ and sys/. Tests make up their own.
    root: []const u8 = "",

    /// Physical cores within the affinity mask.
    pub fn cores(files: Files) ?u32 {
        const allowed = std.posix.sched_getaffinity(0) catch return null;
        const word_bits = @bitSizeOf(usize);
        // A core is known by the first of its hardware threads.
        var seen: [allowed.len * word_bits]bool = @splat(false);
        for (0..seen.len) |cpu| {
            if (allowed[cpu / word_bits] >> @intCast(cpu % word_bits) & 1 == 0) continue;
            const first = files.number("/sys/devices/system/cpu/cpu{d}/topology/thread_siblings_list", .{cpu}, 0);
            seen[@min(first orelse cpu, seen.len - 1)] = true;
        }
        return @intCast(std.mem.count(bool, &seen, &.{true}));
    }

    pub fn coreQuota(files: Files) u64 {
        return files.tightest("cpu", groupQuota);
    }

    pub fn memoryLimit(files: Files) u64 {
        return files.tightest("memory", groupLimit);
    }

    /// Bytes that can still be touched before Linux, which grants more than it has, kills a process.
    /// Only memory that it cannot drop or swap out counts as taken.
    pub fn room(files: Files) u64 {
        var buffer: [4096]u8 = undefined;
        const info = files.read(&buffer, "/proc/meminfo", .{}) orelse "";
        // Not MemAvailable, which takes the cache of ZFS for used.
        var taken: u64 = 0;
        for ([_][]const u8{ "AnonPages:", "Shmem:", "SUnreclaim:", "PageTables:", "Hugetlb:" }) |key| {
            taken += valueOf(info, key) orelse 0;
        }
        const total = (valueOf(info, "MemTotal:") orelse return unbounded) << 10;
        const kernel_watermarks = @min(total / 16, 256 << 20);
        const on_host = spare(total - kernel_watermarks, taken << 10);
        const in_groups = files.tightest("memory", groupRoom);
        const free_swap = (valueOf(info, "SwapFree:") orelse 0) << 10;
        if (free_swap == 0) return @min(on_host, in_groups);

        const swap = @min(free_swap, files.tightest("memory", groupSwapRoom));
        // Without swappiness the host still swaps as a last resort, but a group at its limit does not.
        const swappiness = files.nearest("memory", groupSwappiness) orelse
            files.number("/proc/sys/vm/swappiness", .{}, 0);
        const group_swap = if (swappiness == 0) 0 else swap;
        return @min(on_host +| swap, in_groups +| group_swap, files.tightest("memory", groupRoomWithSwap));
    }

    const Figure = fn (files: Files, group: []const u8) ?u64;

    /// The least figure of this process's control group and its ancestors.
    fn tightest(files: Files, controller: []const u8, comptime figure: Figure) u64 {
        var buffer: [4096]u8 = undefined;
        var least: u64 = unbounded;
        var group = files.ownGroup(&buffer, controller);
        while (group) |path| : (group = std.fs.path.dirnamePosix(path)) {
            least = @min(least, figure(files, path) orelse unbounded);
        }
        return least;
    }

    /// That of the first of them to have one. A container may see only its own group, as the root.
    fn nearest(files: Files, controller: []const u8, comptime figure: Figure) ?u64 {
        var buffer: [4096]u8 = undefined;
        var group = files.ownGroup(&buffer, controller);
        while (group) |path| : (group = std.fs.path.dirnamePosix(path)) return figure(files, path) orelse continue;
        return null;
    }

    /// In the hierarchy of cgroup v1 that has the controller, else in that of v2.
    fn ownGroup(files: Files, buffer: []u8, controller: []const u8) ?[]const u8 {
        var unified: ?[]const u8 = null;
        var lines = std.mem.tokenizeScalar(u8, files.read(buffer, "/proc/self/cgroup", .{}) orelse "", '\n');
        while (lines.next()) |line| {
            var fields = std.mem.splitScalar(u8, line, ':');
            _ = fields.first();
            var controllers = std.mem.splitScalar(u8, fields.next() orelse continue, ',');
            while (controllers.next()) |listed| {
                if (std.mem.eql(u8, listed, controller)) return fields.rest();
                if (listed.len == 0) unified = fields.rest();
            }
        }
        return unified;
    }

    fn groupQuota(files: Files, group: []const u8) ?u64 {
        const quota = files.number("/sys/fs/cgroup{s}/cpu.max", .{group}, 0) orelse
            files.number("/sys/fs/cgroup/cpu{s}/cpu.cfs_quota_us", .{group}, 0) orelse return null;
        const period = files.number("/sys/fs/cgroup{s}/cpu.max", .{group}, 1) orelse
            files.number("/sys/fs/cgroup/cpu{s}/cpu.cfs_period_us", .{group}, 0) orelse return null;
        return std.math.divCeil(u64, quota, period) catch null;
    }

    fn groupLimit(files: Files, group: []const u8) ?u64 {
        return files.number("/sys/fs/cgroup{s}/memory.max", .{group}, 0) orelse
            files.number("/sys/fs/cgroup/memory{s}/memory.limit_in_bytes", .{group}, 0);
    }

    fn groupRoom(files: Files, group: []const u8) ?u64 {
        const limit = files.groupLimit(group) orelse return null;
        return spare(limit, (files.groupUse(group) orelse return null).resident);
    }

    /// cgroup v2 limits swap by itself.
    fn groupSwapRoom(files: Files, group: []const u8) ?u64 {
        const limit = files.number("/sys/fs/cgroup{s}/memory.swap.max", .{group}, 0) orelse return null;
        return limit -| (files.number("/sys/fs/cgroup{s}/memory.swap.current", .{group}, 0) orelse 0);
    }

    /// cgroup v1 limits the sum of memory and swap.
    fn groupRoomWithSwap(files: Files, group: []const u8) ?u64 {
        const limit = files.number("/sys/fs/cgroup/memory{s}/memory.memsw.limit_in_bytes", .{group}, 0);
        const use = files.groupUse(group) orelse return null;
        return spare(limit orelse return null, use.resident + use.swapped);
    }

    fn groupSwappiness(files: Files, group: []const u8) ?u64 {
        return files.number("/sys/fs/cgroup/memory{s}/memory.swappiness", .{group}, 0);
    }

    fn groupUse(files: Files, group: []const u8) ?struct { resident: u64, swapped: u64 } {
        var buffer: [4096]u8 = undefined;
        const stat = files.read(&buffer, "/sys/fs/cgroup{s}/memory.stat", .{group}) orelse
            files.read(&buffer, "/sys/fs/cgroup/memory{s}/memory.stat", .{group}) orelse return null;
        const private = valueOf(stat, "total_rss") orelse valueOf(stat, "anon") orelse 0;
        const shared = valueOf(stat, "total_shmem") orelse valueOf(stat, "shmem") orelse 0;
        return .{ .resident = private + shared, .swapped = valueOf(stat, "total_swap") orelse 0 };
    }

    /// One field of a short file. Null also for "max" and "-1", which both mean no limit.
    fn number(files: Files, comptime path_format: []const u8, arguments: anytype, field: usize) ?u64 {
        var buffer: [128]u8 = undefined;
        var fields = std.mem.splitAny(u8, files.read(&buffer, path_format, arguments) orelse return null, " ,-\n");
        for (0..field) |_| _ = fields.next();
        return std.fmt.parseInt(u64, fields.next() orelse return null, 10) catch null;
    }

    fn read(files: Files, buffer: []u8, comptime path_format: []const u8, arguments: anytype) ?[]const u8 {
        var path: [1024]u8 = undefined;
        _ = std.fmt.bufPrint(&path, "{s}" ++ path_format ++ "\x00", .{files.root} ++ arguments) catch return null;
        const file = std.c.fopen(@ptrCast(&path), "re") orelse return null;
        defer _ = std.c.fclose(file);
        return buffer[0..std.c.fread(buffer.ptr, 1, buffer.len, file)];
    }
};

/// Some is kept for the runtime to go on after a refusal.
fn spare(limit: u64, taken: u64) u64 {
    return limit -| taken -| std.math.clamp(limit / 32, 16 << 20, 256 << 20);
}

/// The number after a key, in a text of keys and numbers.
fn valueOf(text: []const u8, key: []const u8) ?u64 {
    var words = std.mem.tokenizeAny(u8, text, " \n");
    while (words.next()) |word| {
        if (std.mem.eql(u8, word, key)) return std.fmt.parseInt(u64, words.next() orelse return null, 10) catch null;
    }
    return null;
}

test "a value is found by its whole key" {
    const text = "anon_thp 1\nanon 2\nShmemHugePages:   3 kB\nShmem:   4 kB\ncut";
    try std.testing.expectEqual(2, valueOf(text, "anon"));
    try std.testing.expectEqual(4, valueOf(text, "Shmem:"));
    try std.testing.expectEqual(null, valueOf(text, "shmem"));
    try std.testing.expectEqual(null, valueOf(text, "cut"));
}

/// A path and its contents.
const TestFile = [2][]const u8;

fn expectRoom(expected_mebibytes: u64, made_up: []const TestFile) !void {
    var folder = std.testing.tmpDir(.{});
    defer folder.cleanup();
    // 8 GiB of which 1 is taken, and 1 GiB of swap.
    const host: TestFile = .{ "proc/meminfo", "MemTotal: 8388608 kB\nSwapFree: 1048576 kB\nAnonPages: 1048576 kB\n" };
    for ([_][]const TestFile{ &.{host}, made_up }) |list| for (list) |file| {
        try folder.dir.createDirPath(std.testing.io, std.fs.path.dirname(file[0]).?);
        try folder.dir.writeFile(std.testing.io, .{ .sub_path = file[0], .data = file[1] });
    };
    const root = ".zig-cache/tmp/".* ++ folder.sub_path;
    try std.testing.expectEqual(expected_mebibytes << 20, (Files{ .root = &root }).room());
}

fn mebibytes(comptime count: u64) []const u8 {
    return std.fmt.comptimePrint("{d}\n", .{count << 20});
}

test "swap counts only as far as cgroup v2 allows it" {
    const pod = "sys/fs/cgroup/pod/";
    const container = comptime [_]TestFile{
        .{ "proc/self/cgroup", "0::/pod/app\n" },
        .{ pod ++ "app/memory.max", mebibytes(256) },
        .{ pod ++ "app/memory.stat", "anon " ++ mebibytes(90) ++ "file 52428800\nshmem " ++ mebibytes(10) },
        .{ pod ++ "memory.max", "max\n" },
    };
    const in_memory = 256 - 100 - 16;
    try expectRoom(8192 - 256 - 1024 - 248 + 1024, &.{});
    try expectRoom(in_memory + 1024, &(container ++ [_]TestFile{.{ pod ++ "app/memory.swap.max", "max\n" }}));
    try expectRoom(in_memory, &(container ++ [_]TestFile{.{ pod ++ "app/memory.swap.max", "0\n" }}));
    try expectRoom(in_memory, &(container ++ [_]TestFile{.{ "proc/sys/vm/swappiness", "0\n" }}));
    try expectRoom(in_memory + 40, &(container ++ comptime [_]TestFile{
        .{ pod ++ "app/memory.swap.max", mebibytes(512) },
        .{ pod ++ "memory.swap.max", mebibytes(64) },
        .{ pod ++ "memory.swap.current", mebibytes(24) },
    }));
}

test "swap counts only as far as cgroup v1 allows it" {
    const group = "sys/fs/cgroup/memory/";
    const both = group ++ "memory.memsw.limit_in_bytes";
    const container = comptime [_]TestFile{
        .{ "proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/1f\n0::/other\n" },
        .{ group ++ "memory.limit_in_bytes", mebibytes(256) },
        .{ group ++ "memory.stat", "rss 1\ntotal_rss " ++ mebibytes(100) ++ "total_swap " ++ mebibytes(20) },
    };
    const in_memory = 256 - 100 - 16;
    try expectRoom(in_memory + 1024, &(container ++ [_]TestFile{.{ both, "9223372036854771712\n" }}));
    try expectRoom(in_memory - 20, &(container ++ comptime [_]TestFile{.{ both, mebibytes(256) }}));
    try expectRoom(in_memory + 256 - 20, &(container ++ comptime [_]TestFile{.{ both, mebibytes(512) }}));
    try expectRoom(in_memory, &(container ++ [_]TestFile{.{ group ++ "memory.swappiness", "0\n" }}));
}
