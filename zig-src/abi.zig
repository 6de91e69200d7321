export fn gabbro_abi_version() u32 {
    return @import("graph/table.zig").abi_version;
}
comptime {
    _ = &@import("system/sync.zig").now;
    _ = &@import("system/sync.zig").waitFor;
    _ = &@import("system/failure.zig").take;
    _ = &@import("plan/kernel.zig").Layout.at;
}
