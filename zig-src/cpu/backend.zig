const backend = @import("../backend.zig");
const Error = @import("../system/failure.zig").Error;

pub fn describe() backend.Description {
    return .{ .name = "CPU", .kind = .cpu, .memory = 0, .features = &.{} };
}

pub fn open() Error!backend.Backend {
    return error.NoDevice;
}

pub fn threads() u32 {
    return 1;
}

pub fn setThreads(_: u32) Error!void {}
